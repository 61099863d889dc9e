import { barWidth, dollars } from "./scale.js";

export function drawChart(parent, totals) {
  const most = Math.max(...Object.values(totals));
  for (const [category, cents] of Object.entries(totals)) {
    const bar = document.createElement("div");
    bar.style.width = `${barWidth(cents, most)}px`;
    bar.textContent = `${category} ${dollars(cents)}`;
    parent.append(bar);
  }
}
