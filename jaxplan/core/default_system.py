"""Takes out the system turn that some chat templates add to a chat that has none."""

import copy
import json

from jaxplan.core.chat import ChatFormat
from jaxplan.core.template import Chat, Template

_FIRST, _ANSWER, _SECOND = "sentinel one", "sentinel two", "sentinel three"


def without_default_system(chat: ChatFormat) -> ChatFormat:
    """The change is in the tokenizer's own template, so checkpoints and exports keep it."""
    if not (added := _added_turn(Template(chat.tokenizer), chat.tokenizer.bos_token or "")):
        return chat
    tokenizer = copy.deepcopy(chat.tokenizer)
    own = tokenizer.get_chat_template().removesuffix("\n")  # Jinja drops a last line break.
    tokenizer.chat_template = (
        "{% set whole_chat %}{{ '' }}" + own + "{{ '' }}{% endset %}"
        "{{ whole_chat if messages[0]['role'] == 'system' else "
        f"whole_chat | replace({json.dumps(added, ensure_ascii=False)}, '', 1) }}}}"
    )
    return ChatFormat(tokenizer, chat.stop_ids)


def _added_turn(template: Template, start: str) -> str:
    """What comes before the first user's turn, and not before a later one."""
    said = zip(("user", "assistant", "user"), (_FIRST, _ANSWER, _SECOND), strict=True)
    whole = template.render(Chat([{"role": role, "content": text} for role, text in said]))
    between = whole.partition(_ANSWER)[2].partition(_SECOND)[0]
    header = between.partition(template.end_of_turn)[2].lstrip()
    before = whole.partition(_FIRST)[0]
    if not (header and before.endswith(header)):
        return ""
    before = before.removesuffix(header)
    return before if header.startswith(start) else before.removeprefix(start)
