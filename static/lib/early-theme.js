// Not a module: it has to run before the first paint, or the other theme would flash.
try {
  document.documentElement.dataset.theme = JSON.parse(localStorage.getItem("callsheet.theme") ?? '""');
} catch {
  document.documentElement.dataset.theme = "";
}
