const OFFER_AFTER_MS = 2000;
const DEAF = "The kernel is busy with a cell and cannot hear Stop. Kernel > Interrupt ends both.";

// A kernel reads a widget's messages only between cells, but its control channel at any time.
function sendControl(kernel, content) {
  const header = {
    date: new Date().toISOString(),
    msg_id: `${kernel.clientId}-${performance.now()}`,
    msg_type: "cputune_stop",
    session: kernel.clientId,
    username: kernel.username,
    version: "5.3",
  };
  const empty = { parent_header: {}, metadata: {}, buffers: [] };
  kernel.sendControlMessage({ channel: "control", header, content, ...empty });
}

function element(tag, className, textContent = "") {
  return Object.assign(document.createElement(tag), { className, textContent });
}

function render({ model, el }) {
  const kernel = model.widget_manager?.kernel; // outside JupyterLab there may be none
  const stop = element("button", "jupyter-button widget-button");
  const interrupt = element("button", "jupyter-button widget-button", "Interrupt the kernel");
  const offer = element("div", "ct-error ct-deaf", DEAF);
  offer.role = "alert";
  if (kernel?.interrupt) offer.append(interrupt);
  let timer;

  const follow = () => {
    clearTimeout(timer);
    offer.remove();
    stop.disabled = model.get("state") !== "running";
    stop.textContent = model.get("state") === "stopping" ? "Stopping" : "Stop";
  };
  stop.addEventListener("click", () => {
    const content = { stop: model.get("sweep") };
    model.send(content);
    try {
      sendControl(kernel, content);
    } catch {
      // This host has no control channel, so the message above waits for the cell to end.
    }
    clearTimeout(timer);
    timer = setTimeout(() => el.append(offer), OFFER_AFTER_MS);
  });
  interrupt.addEventListener("click", async () => {
    try {
      await kernel.interrupt();
    } catch {
      interrupt.remove(); // the text beside it names the host's own command
    }
  });
  el.classList.add("ct-stop");
  el.append(stop);
  model.on("change:state", follow);
  follow();
  return () => model.off("change:state", follow);
}

export default { render };
