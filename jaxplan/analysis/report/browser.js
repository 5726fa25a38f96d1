// The browser of episodes. A model's words reach the page only as text nodes.
"use strict";

const PAGE = 20;
const byId = (id) => document.getElementById(id);
const filter = (name) => document.querySelector(`#filters [name=${name}]`);
const verdictOf = (outcome) => (["won", "error"].includes(outcome) ? outcome : "lost");
const index = JSON.parse(byId("index").textContent);
const episodes = index.rows.map(([run, split, type, task, outcome, steps, help], number) => ({
  number, task, steps, outcome,
  // The values by which each filter finds it. "lost" takes in every way to lose, and no error.
  tags: {
    run: [index.runs[run]], split: [split], type: [type], help,
    outcome: outcome === verdictOf(outcome) ? [outcome] : ["lost", outcome],
  },
}));
const FILTERS = Object.keys(episodes[0].tags);
let matches = episodes;
let first = 0;
let chosen = null;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

// Text is at the even places, and images' data URLs at the odd ones.
function observed(parts) {
  const picture = (src) => Object.assign(new Image(), { src, alt: "What the agent saw" });
  return element("pre", "seen", ...parts.map((part, place) => (place % 2 ? picture(part) : part)));
}

// Help that was in the prompt all along has nothing to show but its mark.
function helpView([kind, query, answer]) {
  if (!query && !answer.join("")) return "";
  return element("div", "help", element("pre", "", `${kind}: ${query}`), observed(answer));
}

function stepView(step, number) {
  const marks = step.kinds.map((kind) => element("span", "mark", kind));
  if (!step.valid) marks.push(element("span", "mark invalid", "invalid"));
  return element("div", "step",
    observed(step.seen),
    element("p", "", `Step ${number + 1} `, ...marks),
    ...step.asked.map(([text, reply]) =>
      element("div", "help", element("pre", "", text), observed(reply))),
    ...step.help.map(helpView),
    step.reasoning ? element("pre", "note reasoning", `Thinking: ${step.reasoning}`) : "",
    element("pre", "said", step.text),
    ...step.calls.map((call) => element("pre", "call", `Calls ${call}`)));
}

async function unpacked(number) {
  const text = byId(`bundle-${Math.floor(number / index.bundle)}`).textContent;
  const bytes = Uint8Array.from(atob(text), (sign) => sign.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return (await new Response(stream).json())[number % index.bundle];
}

async function show(listed, button) {
  chosen = listed;
  for (const other of byId("list").children) other.ariaCurrent = other === button;
  const episode = await unpacked(listed.number);
  if (chosen !== listed) return;
  byId("episode").replaceChildren(
    element("h3", "", listed.task),
    element("p", "note", described(listed)),
    element("details", "", element("summary", "", "Instruction"),
      element("pre", "", episode.instruction)),
    ...episode.steps.map(stepView),
    observed(episode.last),
    episode.error === null ? "" : element("pre", "invalid", episode.error));
  byId("episode").scrollTop = 0;
}

function described({ outcome, steps, tags }) {
  return `${outcome}, ${steps} step${steps === 1 ? "" : "s"}. ${tags.run}. ${tags.split}`;
}

function list() {
  const shown = matches.slice(first, first + PAGE);
  byId("list").replaceChildren(...shown.map((listed) => {
    const button = element("button", verdictOf(listed.outcome),
      element("span", "", listed.task), element("small", "", described(listed)));
    button.ariaCurrent = listed === chosen;
    button.onclick = () => show(listed, button);
    return button;
  }));
  byId("count").textContent = shown.length
    ? `${first + 1} to ${first + shown.length} of ${matches.length}` : "No episode matches.";
  byId("previous").disabled = first === 0;
  byId("next").disabled = first + PAGE >= matches.length;
}

function refilter() {
  const words = filter("task").value.toLowerCase();
  const wanted = FILTERS.filter((name) => filter(name).selectedIndex > 0)
    .map((name) => [name, filter(name).value]);
  matches = episodes.filter(({ task, tags }) => task.toLowerCase().includes(words)
    && wanted.every(([name, value]) => tags[name].includes(value)));
  first = 0;
  list();
}

for (const name of FILTERS) {
  const values = new Set(episodes.flatMap((episode) => episode.tags[name]));
  filter(name).append(new Option("any"), ...[...values].sort().map((v) => new Option(v, v)));
  filter(name).onchange = refilter;
}
// Not on change, which a click on the list sets off, so that the clicked button would be gone.
filter("task").oninput = refilter;
byId("previous").onclick = () => { first -= PAGE; list(); };
byId("next").onclick = () => { first += PAGE; list(); };
list();
