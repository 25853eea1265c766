// The kernel makes the text when it is asked, so that it is that of the format and row on show.

function ask(model, request) {
  const id = Math.random();
  return new Promise((resolve, reject) => {
    const hear = (reply, buffers) => {
      if (reply.id !== id) return;
      model.off("msg:custom", hear);
      if (reply.failed) reject(new Error("the panel says why"));
      else resolve({ ...reply, buffers });
    };
    model.on("msg:custom", hear);
    model.send({ ...request, id });
  });
}

async function fetchFile(model, want) {
  // While the kernel is busy, a control holds its latest value back. One round trip releases it.
  await ask(model, { want: "nothing" });
  let reply = await ask(model, { want });
  const { name, id: transfer } = reply;
  const chunks = [];
  while (reply.buffers?.[0]?.byteLength) {
    chunks.push(new Blob(reply.buffers));
    reply = await ask(model, { want: "more", transfer });
  }
  return { name, chunks };
}

async function copy(model) {
  const text = fetchFile(model, "text").then(({ chunks }) => new Blob(chunks, { type: "text/plain" }));
  // Safari allows the write only during the click, so the item holds a promise.
  if (window.ClipboardItem) return navigator.clipboard.write([new ClipboardItem({ "text/plain": text })]);
  // A page served over plain HTTP from another host has no clipboard object.
  const value = await (await text).text();
  const field = document.body.appendChild(Object.assign(document.createElement("textarea"), { value }));
  field.select();
  const copied = document.execCommand("copy");
  field.remove();
  if (!copied) throw new Error("the browser refused");
}

async function download(model) {
  const { name, chunks } = await fetchFile(model, "file");
  const link = document.createElement("a");
  // With a text type, browsers may add ".txt" to the name.
  link.href = URL.createObjectURL(new Blob(chunks, { type: "application/octet-stream" }));
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

function render({ model, el }) {
  let busy = false;
  const button = (label, done, act) => {
    const made = document.createElement("button");
    made.className = "jupyter-button widget-button";
    made.textContent = label;
    made.addEventListener("click", async () => {
      if (busy) return;
      busy = true;
      made.textContent = "Preparing…";
      made.textContent = await act(model).then(() => done, () => "Failed");
      busy = false;
      setTimeout(() => made.textContent === "Preparing…" || (made.textContent = label), 1500);
    });
    return made;
  };
  const buttons = [button("Copy", "Copied", copy), button("Download", "Download", download)];
  const enable = () => buttons.forEach((each) => (each.disabled = model.get("disabled")));
  el.classList.add("ct-handover");
  el.append(...buttons);
  const pong = ({ ping }) => ping && model.send({ pong: true });
  const listeners = { "change:disabled": enable, "msg:custom": pong };
  for (const entry of Object.entries(listeners)) model.on(...entry);
  enable();
  model.send({ shown: true });
  return () => Object.entries(listeners).forEach((entry) => model.off(...entry));
}

export default { render };
