// A table that does not fit the screen is stacked, and each cell is given its column's heading.

function fitTables() {
  for (const table of document.querySelectorAll("article table")) {
    const headings = [...(table.tHead?.rows[0].cells ?? [])].map((cell) => cell.textContent.trim());
    for (const cell of table.querySelectorAll("tbody tr > :not(:first-child)")) {
      if (headings[cell.cellIndex]) cell.dataset.heading = headings[cell.cellIndex];
    }
    table.classList.remove("stacked");
    const room = Math.min(table.parentElement.clientWidth, table.clientWidth);
    table.classList.toggle("stacked", table.scrollWidth > room + 1);
  }
}

window.addEventListener("load", fitTables);
window.addEventListener("resize", fitTables);
