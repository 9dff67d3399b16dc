// A plain script, since a browser loads no module from file://, and the page must say so.
(async () => {
  // Otherwise a photo that is dropped too early would replace the page.
  for (const type of ["dragover", "drop"]) addEventListener(type, event => event.preventDefault());

  let problem =
    "This page needs a server to load its model. In its folder, run\n\n" +
    "python -m http.server --bind 127.0.0.1\n\nThen open http://127.0.0.1:8000/";
  if (location.protocol !== "file:") {
    try {
      return await (await import("./page.js")).start();
    } catch (error) {
      problem =
        `The model did not load: ${error.message ?? error}. ` +
        "Check that the server has all of the demo's files, and that this browser is up to date.";
    }
  }
  document.getElementById("inputs").hidden = true;
  Object.assign(document.getElementById("problem"), {textContent: problem, hidden: false});
})();
