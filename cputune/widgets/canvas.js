// A mark that stands for a row has a description that starts "Row 12: ".
const ROW_MARKS = '[aria-label^="Row "]';
// A row's name on an axis ends "  [12]", and a pair's "  [11, 12]".
const ROW_NAME = / {2}\[(?:\d+, )?(\d+)\]$/;
const rowOf = (mark) =>
  Number.parseInt(mark.dataset.row ?? mark.getAttribute("aria-label").slice(4), 10);

function render({ model, el }) {
  el.classList.add("ct-canvas");

  const highlight = () => {
    for (const mark of el.querySelectorAll(ROW_MARKS)) {
      mark.classList.toggle("ct-selected", rowOf(mark) === model.get("selected"));
    }
  };
  const draw = () => {
    el.innerHTML = model.get("picture"); // Vega has escaped every text in it
    for (const mark of el.querySelectorAll(ROW_MARKS)) {
      const tooltip = document.createElementNS(mark.namespaceURI, "title");
      tooltip.textContent = mark.getAttribute("aria-label");
      mark.append(tooltip);
    }
    for (const text of el.querySelectorAll("text")) {
      const named = ROW_NAME.exec(text.textContent);
      if (named) text.dataset.row = named[1];
    }
    highlight();
  };
  const answer = ({ paint }) => {
    const reply = () => model.send({ painted: paint });
    // The second frame starts once the first is on screen. A hidden tab has no frames.
    if (document.hidden) reply();
    else requestAnimationFrame(() => requestAnimationFrame(reply));
  };

  el.addEventListener("click", ({ target }) => {
    const mark = target.closest(`${ROW_MARKS}, [data-row]`);
    if (mark) {
      model.set("selected", rowOf(mark));
      model.save_changes();
    }
  });
  const listeners = { "change:picture": draw, "change:selected": highlight, "msg:custom": answer };
  for (const entry of Object.entries(listeners)) model.on(...entry);
  draw();
  model.send({ shown: true });
  return () => Object.entries(listeners).forEach((entry) => model.off(...entry));
}

export default { render };
