// A click on a column's heading sorts its table. Numbers sort by `data-value`, the largest first.
const names = new Intl.Collator("en", { numeric: true });

function sortBy(heading) {
  const table = heading.closest("table");
  const isNumber = heading.classList.contains("number");
  const before = heading.getAttribute("aria-sort");
  const isFalling = before ? before === "ascending" : isNumber && !("rising" in heading.dataset);
  const keyed = [...table.rows].slice(1).map((row) => {
    const cell = row.cells[heading.cellIndex];
    return { row, key: cell.dataset.value ?? cell.textContent };
  });
  const order = isNumber ? (a, b) => a - b : names.compare;
  keyed.sort((a, b) => (isFalling ? -1 : 1) * order(a.key, b.key));
  for (const other of table.rows[0].cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", isFalling ? "descending" : "ascending");
  const body = table.tBodies[0];
  body.replaceChildren(table.rows[0]);
  for (const { row } of keyed) body.append(row);
}

for (const heading of document.querySelectorAll(".sortable th:not(:empty, .unsorted)")) {
  const button = document.createElement("button");
  button.append(...heading.childNodes);
  heading.append(button);
  heading.addEventListener("click", () => sortBy(heading));
}
