// Loaded before the first paint, so that a chosen theme never flashes the other one.
{
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const systemTheme = () => (system.matches ? "dark" : "light");
  const apply = () => (root.dataset.theme = localStorage.getItem("theme") ?? systemTheme());
  apply();
  system.addEventListener("change", apply);
  document.addEventListener("click", (event) => {
    if (!event.target.closest("#theme")) return;
    const other = root.dataset.theme === "dark" ? "light" : "dark";
    other === systemTheme() ? localStorage.removeItem("theme") : localStorage.setItem("theme", other);
    apply();
  });
}
