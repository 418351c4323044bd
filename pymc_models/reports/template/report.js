const table = document.getElementById("rows");
const rows = [...table.tBodies[0].rows];
const headings = [...table.tHead.rows[0].cells];
const orders = JSON.parse(table.dataset.orders); // null for a column of text
const { compare } = new Intl.Collator(undefined, { numeric: true });

headings.forEach((heading, column) => {
  const text = (row) => row.cells[column].textContent;
  heading.addEventListener("click", () => {
    const descending = heading.ariaSort === "ascending";
    const sorted = orders[column]?.map((i) => rows[i]) ?? [...rows].sort((a, b) => compare(text(a), text(b)));
    if (descending) sorted.reverse();
    table.tBodies[0].replaceChildren(...sorted.filter(text), ...sorted.filter((row) => !text(row)));
    headings.forEach((other) => (other.ariaSort = null));
    heading.ariaSort = descending ? "descending" : "ascending";
  });
});

const labels = rows.map((row) =>
  [...row.cells].filter((_, i) => !i || !orders[i]).map((cell) => cell.textContent.toLowerCase()).join(" "),
);
document.getElementById("find")?.addEventListener("input", ({ target }) => {
  const query = target.value.trim().toLowerCase();
  rows.forEach((row, i) => (row.hidden = !labels[i].includes(query)));
});
