// The cookbook, an editor, and the answer as a table, a chart or CSV.

import { exactly, failure, later, request } from "./api.js";
import { chart, isNumber } from "./chart.js";
import { empty, fill, h, link, remember, table, warnings } from "./dom.js";
import { count, shorten, text } from "./format.js";

/** In the table. The CSV has up to the server's limit. */
const SHOWN_ROWS = 1000, CSV_ROWS = 1_000_000;
const CELL_CHARACTERS = 500;
const FIRST_QUERY = `SELECT date_bin('5 min', time, 'epoch') AS time, topic, count(*) AS events
FROM events_between(now() - interval '6 hours', now())
GROUP BY 1, 2 ORDER BY 1;`;

/** @type {View} */
export function sql(parameters, signal) {
  // A query that comes in a link is shown, and not run.
  const editor = h(
    "textarea",
    { rows: 8, spellcheck: "false", "aria-label": "Query" },
    parameters.get("q") ?? FIRST_QUERY,
  );
  const result = h(
    "div",
    { id: "result" },
    empty("Run a query,", "or choose a question. The views are in `information_schema.views`."),
  );
  const note = h("span", { class: "dim", role: "status" });
  let running = new AbortController();

  /** @param {{ Limit: number, Format: string }} options @param {(answer: Response, body: string) => void} use */
  const ask = async (options, use) => {
    running.abort();
    running = new AbortController();
    const own = AbortSignal.any([signal, running.signal]), address = link("sql", { q: editor.value });
    remember(address);
    fill(note, "Running…");
    try {
      const { response, body } = await request("sql", {
        method: "POST",
        body: JSON.stringify({ Query: editor.value, ...options }),
        signal: own,
      });
      use(response, body);
    } catch (error) {
      if (own.aborted) return;
      fill(note);
      fill(result, failure(error));
    }
  };
  const run = () => {
    const start = performance.now();
    ask({ Limit: SHOWN_ROWS, Format: "json" }, (_, body) => {
      const answer = /** @type {Table} */ (/** @type {unknown} */ (exactly(body)));
      fill(
        note,
        answer.Truncated && "The first ",
        count(answer.Rows.length, "row"),
        ` in ${Math.round(performance.now() - start)} ms`,
      );
      fill(result, warnings(answer.Warnings), show(answer));
    });
  };
  const save = () => {
    ask({ Limit: CSV_ROWS, Format: "csv" }, (response, body) => {
      const href = URL.createObjectURL(new Blob([body], { type: "text/csv" }));
      h("a", { href, download: "annals.csv" }).click();
      URL.revokeObjectURL(href);
      result.querySelector(".warnings")?.remove();
      result.prepend(warnings(JSON.parse(response.headers.get("Annals-Warnings") ?? "[]")) || "");
      fill(
        note,
        response.headers.get("Annals-Truncated") === "true" ? "Saved, but a limit has cut it short." : "Saved.",
      );
    });
  };
  editor.addEventListener("keydown", (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && run());

  const recipes = later(signal, async () => {
    const book = await (await fetch("ui/cookbook.md", { signal })).text();
    return [...book.matchAll(/^## (.+)|^### (.+)[^]*?```sql\n([^]*?)\n```/gm)].map(([, part, question, query]) => {
      const click = () => {
        editor.value = query;
        run();
      };
      return part ? h("h2", {}, part) : h("button", { class: "quiet", click }, question);
    });
  });
  const buttons = [
    h("button", { id: "run", class: "primary", click: run, title: "Ctrl+Enter" }, "Run"),
    h("button", { id: "csv", click: save }, "Save as CSV"),
  ];
  return [
    h("div", {}, editor, h("div", { class: "toolbar" }, buttons, note), result),
    h("aside", { "aria-label": "Cookbook" }, recipes),
  ];
}

/** @param {Table} answer */
function show(answer) {
  if (answer.Rows.length === 0) return empty("No rows.");
  /** @param {Json} value */
  const cell = (value) => value === null ? h("span", { class: "dim" }, "null") : shorten(text(value), CELL_CHARACTERS);
  const headings = answer.Columns.map((column) => column.Name + (isNumber(column) ? "#" : " "));
  return [chart(answer), h("div", { class: "card" }, table(headings, answer.Rows.map((row) => row.map(cell))))];
}
