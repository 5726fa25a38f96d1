"""The tools: opening an article by a search or by its title, and looking up a word in it."""

import dataclasses

from jaxplan.envs.hotpotqa.questions import title_key
from jaxplan.envs.search import Collection, Record

_SENTENCES_SHOWN = 5
_RESULTS = 5


@dataclasses.dataclass
class Reader:
    """One episode's reading. `lookup` is the last keyword, and how often it was given."""

    articles: Collection
    article: Record | None = None
    opened: tuple[str, ...] = ()
    lookup: tuple[str, int] = ("", 0)

    def search(self, query: str, *, by_title_only: bool = False) -> str:
        """Opens the article with that title, or else the best result."""
        results = self.articles.search(query, _RESULTS)
        article = self.articles.find(title_key(query))
        if not article and results and not by_title_only:
            article = results[0]
        others = "; ".join(result["title"] for result in results if result != article)
        listed = f"\nOther articles: {others}" if others else ""
        if not article:
            return f"No article was found.{listed}"
        self.article, self.opened, self.lookup = article, (*self.opened, article["title"]), ("", 0)
        rest = len(article["sentences"]) - _SENTENCES_SHOWN
        more = f" ({rest} more sentence{'s' * (rest > 1)})" if rest > 0 else ""
        start = " ".join(article["sentences"][:_SENTENCES_SHOWN])
        return f"{article['title']}: {start}{more}{listed}"

    def look_up(self, keyword: str) -> str:
        """Each time the same keyword is given, the next sentence that has it."""
        if not self.article:
            return "No article is open. Search first."
        keyword = keyword.casefold()
        found = [text for text in self.article["sentences"] if keyword in text.casefold()]
        number = self.lookup[1] + 1 if self.lookup[0] == keyword else 1
        self.lookup = (keyword, number)
        if number > len(found):
            return "No more results."
        return f"(Result {number} / {len(found)}) {found[number - 1]}"
