// A kernel reads a widget's messages only between cells. A subshell runs code during one.
const SUBSHELL_AFTER_MS = 300;
const OFFER_AFTER_MS = 2000;
const DEAF = "The kernel is busy with a cell and cannot hear Stop. Kernel > Interrupt ends both.";

async function runInSubshell(kernel, code) {
  const { subshell_id } = (await kernel.requestCreateSubshell({}).done).content;
  const usual = kernel.subshellId;
  kernel.subshellId = subshell_id;
  const request = kernel.requestExecute({ code, silent: true, stop_on_error: false });
  kernel.subshellId = usual;
  await request.done;
  await kernel.requestDeleteSubshell({ subshell_id }).done;
}

function element(tag, className, textContent = "") {
  return Object.assign(document.createElement(tag), { className, textContent });
}

function render({ model, el }) {
  const { kernel } = model.widget_manager; // outside JupyterLab there may be none
  const stop = element("button", "jupyter-button widget-button");
  const interrupt = element("button", "jupyter-button widget-button", "Interrupt the kernel");
  const offer = element("div", "ct-error ct-deaf", DEAF);
  offer.role = "alert";
  if (kernel) offer.append(interrupt);
  let timers = [];

  const follow = () => {
    timers.forEach(clearTimeout);
    offer.remove();
    stop.disabled = model.get("state") !== "running";
    stop.textContent = model.get("state") === "stopping" ? "Stopping" : "Stop";
  };
  stop.addEventListener("click", () => {
    const sweep = model.get("sweep");
    const module = '__import__("importlib").import_module("cputune.widgets.stop_button")';
    const resend = () => kernel?.supportsSubshells && runInSubshell(kernel, `${module}.press(${sweep})`);
    model.send({ stop: sweep });
    timers.forEach(clearTimeout);
    timers = [
      setTimeout(resend, SUBSHELL_AFTER_MS),
      setTimeout(() => el.append(offer), OFFER_AFTER_MS),
    ];
  });
  interrupt.addEventListener("click", () => kernel.interrupt());
  el.classList.add("ct-stop");
  el.append(stop);
  model.on("change:state", follow);
  follow();
  return () => model.off("change:state", follow);
}

export default { render };
