// A page that was written to a file has no server, so a photo's large view is built from its figure in the grid.
const openers = all(".open");
openers.forEach((button, number) => { button.value = number + 1; });
startViewer(id => {
  const figure = openers[id - 1]?.closest("figure");
  return figure && {
    name: figure.querySelector(".name").title,
    picture: figure.querySelector("img, .blank").cloneNode(true),
    details: [...figure.querySelector("figcaption").cloneNode(true).childNodes].filter(node => !node.matches?.(".name")),
  };
});
