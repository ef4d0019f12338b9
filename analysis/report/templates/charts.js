"use strict";
// By configuration, the name and address of each of its MLflow runs.
const runs = JSON.parse(document.getElementById("runs")?.textContent ?? "null");

function showRuns(box, [config, name]) {
  const links = (runs[config] ?? []).map(([text, href]) =>
    Object.assign(document.createElement("a"), { textContent: text, href, target: "_blank" }));
  box.replaceChildren(name + (links.length ? " in MLflow: " : " has no MLflow run."), ...links);
}

function draw(holder) {
  const plot = holder.querySelector(".plot");
  // Plotly cannot measure text that is folded away.
  if (plot.hasChildNodes() || holder.closest("details:not([open])")) return;
  const { data, layout } = JSON.parse(holder.querySelector("script").textContent);
  const config = {
    displaylogo: false,
    showSendToCloud: false,
    modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
    toImageButtonOptions: { format: "svg", filename: "front" },
  };
  Plotly.newPlot(plot, data, layout, config);
  // The room that labels need can reach below zero, where a rate has no values to mark.
  const unmark = () => plot.querySelectorAll(".xtick text").forEach((tick) => {
    tick.style.visibility = layout.meta.positiveX && tick.__data__.x < -1e-9 ? "hidden" : "";
  });
  unmark();
  plot.on("plotly_afterplot", unmark);
  if (runs) {
    plot.on("plotly_click", ({ points }) =>
      showRuns(holder.querySelector(".picked"), points[0].customdata));
  }
}

const drawAll = () => document.querySelectorAll(".chart").forEach(draw);
document.addEventListener("toggle", drawAll, true);
drawAll();
