// A kernel reads a widget's messages only between cells. A subshell reads them during one.
const SUBSHELL_AFTER_MS = 300;
const OFFER_AFTER_MS = 2000;
const DEAF = "The kernel is busy with a cell and cannot hear Stop. Kernel > Interrupt ends both.";

async function sendThroughSubshell(kernel, comm_id, content) {
  const { subshell_id } = (await kernel.requestCreateSubshell({}).done).content;
  const header = {
    date: new Date().toISOString(),
    msg_id: `${subshell_id}-stop`,
    msg_type: "comm_msg",
    session: kernel.clientId,
    username: kernel.username,
    version: "5.4",
    subshell_id,
  };
  const data = { method: "custom", content };
  const message = { channel: "shell", header, parent_header: {}, metadata: {}, buffers: [] };
  await kernel.sendShellMessage({ ...message, content: { comm_id, data } }).done;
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
    const content = { stop: model.get("sweep") };
    const resend = () =>
      kernel?.supportsSubshells && sendThroughSubshell(kernel, model.get("comm_id"), content);
    model.send(content);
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
