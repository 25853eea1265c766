const ENDED = ["restarting", "autorestarting", "dead"];
const BUSY_AFTER_MS = 700;
const BUSY = "Waiting for the kernel, which is busy. This takes effect as soon as it is free.";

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

// A kernel reads a widget's messages only between cells. Until it does, say so at the control.
function noteWhileBusy(model) {
  const note = Object.assign(document.createElement("div"), { className: "ct-busy", role: "status" });
  note.textContent = BUSY;
  let asked, timer;
  const clear = () => {
    clearTimeout(timer);
    note.remove();
  };
  const show = (board, control) => {
    board.append(note);
    const [outer, inner] = [board, control].map((each) => each.getBoundingClientRect());
    const above = inner.top - outer.top - note.offsetHeight - 4;
    const left = Math.min(inner.left - outer.left, outer.width - note.offsetWidth);
    note.style.top = `${above < 0 ? inner.bottom - outer.top + 4 : above}px`;
    note.style.left = `${Math.max(left, 0)}px`;
  };
  model.on("msg:custom", (answer) => answer.asked === asked && clear());
  return ({ type, target, currentTarget: board }) => {
    const control = type === "change" ? target : target.closest("button, [data-row], [aria-label^='Row ']");
    if (!control || control.closest(".ct-stop, .ct-handover")) return; // these speak for themselves
    clear();
    asked = Math.random();
    model.send({ asked });
    timer = setTimeout(() => show(board, control), BUSY_AFTER_MS);
  };
}

// Other hosts, such as VS Code, have only some of JupyterLab's parts, or stand-ins that throw.
function ifPossible(action) {
  try {
    action();
  } catch (error) {
    console.debug("cputune does without a part of JupyterLab:", error);
  }
}

function render({ model, el }) {
  const host = model.widget_manager;
  const board = () => el.closest(".ct-dashboard");
  // Without this, the kernel's own update of the output keeps the copy.
  const save = () => ifPossible(() => keep(host.context.model, model.get("kept")));
  // In JupyterLab, snapshot.css hides the copy with the whole of its output.
  const hiding = el.appendChild(document.createElement("style"));
  const copy = `.ct-copy-${model.get("kept").metadata.cputune}`;
  hiding.textContent = `${copy}:not(.jp-OutputArea-child *) { display: none; }`;
  const leave = () => {
    board()?.classList.add("ct-gone");
    hiding.remove();
  };
  const watch = (_, status) => ENDED.includes(status) && leave();
  const follow = (verb) => {
    ifPossible(() => host.kernel.statusChanged[verb](watch));
    ifPossible(() => host.kernel.disposed[verb](leave));
  };
  // Without this, it is an ordinary link to the notebook beside this one.
  const openLesson = ({ target }) => {
    const link = target.closest("a.ct-lesson");
    if (!link) return;
    ifPossible(() => {
      const folder = host.context.path.replace(/[^/]*$/, "");
      host.rendermime.linkHandler.handleLink(link, folder + decodeURIComponent(link.getAttribute("href")));
    });
  };
  const used = noteWhileBusy(model);
  // The element is not yet in the dashboard when it is rendered.
  const placed = new ResizeObserver(() => {
    board()?.addEventListener("keydown", keepKeys);
    board()?.addEventListener("click", openLesson, { capture: true }); // before the link hears it
    for (const type of ["click", "change"]) board()?.addEventListener(type, used, { capture: true });
  });
  el.style.height = "1px";
  placed.observe(el);
  follow("connect");
  model.on("change:kept", save);
  save();
  return () => {
    placed.disconnect();
    follow("disconnect");
    model.off("change:kept", save);
  };
}

export default { render };
