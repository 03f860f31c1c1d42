// Sorts and filters each table. Rows are built as they are scrolled to, and only ever as text.
for (const root of document.querySelectorAll(".table")) {
  const ROWS_AT_ONCE = 100;
  const INFINITIES = { "inf": Infinity, "-inf": -Infinity };

  const find = (selector) => root.querySelector(selector);
  const { cells, numbers, flagged } = JSON.parse(find("script").textContent);
  const [search, flaggedOnly] = root.querySelectorAll("input");
  const [pane, body, headers] = [find(".rows"), find("tbody"), [...root.querySelectorAll("th")]];
  const marked = new Set(flagged);
  const texts = cells.map((row) => row.join("\n").toLowerCase());
  const inOrder = [...cells.keys()];
  let sorted = inOrder;
  let matching = inOrder;

  const extend = () => {
    for (const at of matching.slice(body.rows.length, body.rows.length + ROWS_AT_ONCE)) {
      const row = body.insertRow();
      row.classList.toggle("flagged", marked.has(at));
      cells[at].forEach((textContent, column) =>
        Object.assign(row.insertCell(), { textContent, className: headers[column].className }));
    }
  };

  const refresh = () => {
    const words = search.value.toLowerCase().split(/\s+/);
    matching = sorted.filter((at) =>
      (marked.has(at) || !flaggedOnly.checked) && words.every((word) => texts[at].includes(word)));
    find("output").value = `${matching.length.toLocaleString("en")} of ${cells.length.toLocaleString("en")} rows`;
    body.replaceChildren();
    pane.scrollTop = 0;
    extend();
  };

  // Rows with no number come last in either direction.
  const comparer = (column, sign) => {
    if (!numbers[column]) {
      const { compare } = new Intl.Collator("en", { numeric: true });
      return (a, b) => sign * compare(cells[a][column], cells[b][column]);
    }
    const keys = numbers[column].map((number) => INFINITIES[number] ?? Number(number));
    return (a, b) => isNaN(keys[a]) - isNaN(keys[b]) || sign * ((keys[a] > keys[b]) - (keys[a] < keys[b]));
  };

  headers.forEach((header, column) => header.addEventListener("click", () => {
    const ascending = header.getAttribute("aria-sort") !== "ascending";
    headers.forEach((other) => other.removeAttribute("aria-sort"));
    header.setAttribute("aria-sort", ascending ? "ascending" : "descending");
    sorted = [...inOrder].sort(comparer(column, ascending ? 1 : -1));
    refresh();
  }));
  pane.addEventListener("scroll", () => {
    if (pane.scrollTop + 2 * pane.clientHeight > pane.scrollHeight) extend();
  });
  root.addEventListener("input", refresh);
  refresh();
}
