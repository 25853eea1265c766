const ENDED = ["restarting", "autorestarting", "dead"];

// After a page is reloaded, JupyterLab no longer applies a kernel's updates to earlier outputs.
function keep(notebook, { data, metadata }) {
  for (const { outputs } of notebook.cells) {
    for (let index = 0; index < (outputs?.length ?? 0); index++) {
      const old = outputs.get(index);
      if (old.metadata.cputune === metadata.cputune && old.data["text/html"] !== data["text/html"]) {
        outputs.set(index, { output_type: "display_data", data, metadata });
      }
    }
  }
}

// Enter, the arrows and letters are the notebook's shortcuts too: "dd" would delete the cell.
function keepKeys(event) {
  const forNotebook = event.key === "Escape" || (event.key === "Enter" && event.shiftKey);
  if (!(event.ctrlKey || event.metaKey || event.altKey || forNotebook)) event.stopPropagation();
}

function render({ model, el }) {
  const { context, kernel, rendermime } = model.widget_manager; // JupyterLab's own
  const board = () => el.closest(".ct-dashboard");
  const save = () => context && keep(context.model, model.get("kept"));
  const leave = () => board()?.classList.add("ct-gone");
  const watch = (_, status) => ENDED.includes(status) && leave();
  const openLesson = ({ target }) => {
    const link = target.closest("a.ct-lesson");
    if (!link || !context) return;
    const folder = context.path.replace(/[^/]*$/, "");
    rendermime.linkHandler.handleLink(link, folder + decodeURIComponent(link.getAttribute("href")));
  };
  // The element is not yet in the dashboard when it is rendered.
  const placed = new ResizeObserver(() => {
    board()?.addEventListener("keydown", keepKeys);
    board()?.addEventListener("click", openLesson, { capture: true }); // before the link hears it
  });
  el.style.height = "1px";
  placed.observe(el);
  kernel?.statusChanged.connect(watch);
  kernel?.disposed.connect(leave);
  model.on("change:kept", save);
  save();
  return () => {
    placed.disconnect();
    kernel?.statusChanged.disconnect(watch);
    kernel?.disposed.disconnect(leave);
    model.off("change:kept", save);
  };
}

export default { render };
