const form = document.getElementById("filters");
const chip = document.getElementById("method");
const buttons = [...document.querySelectorAll("#grid button")];
const changes = [...document.querySelectorAll(".change")].map((element) => ({
  element,
  severity: element.dataset.severity,
  roles: element.dataset.roles.split(" "),
  methods: JSON.parse(element.dataset.methods),
  text: [
    element.textContent,
    element.dataset.subject,
    element.dataset.methods,
    element.closest(".feature").querySelector("h3").textContent,
  ].join(" ").toLowerCase(),
}));
let method = null;

function update() {
  const chosen = new FormData(form);
  const role = chosen.get("role");
  const severities = chosen.getAll("severity");
  const words = document.getElementById("search").value.toLowerCase().split(/\s+/);
  for (const change of changes) {
    change.element.hidden = !(
      severities.includes(change.severity) &&
      (!role || change.roles.includes(role)) &&
      (method === null || change.methods.includes(method)) &&
      words.every((word) => change.text.includes(word))
    );
  }
  for (const group of document.querySelectorAll(".group")) {
    group.hidden = !group.querySelector(".change:not([hidden])");
  }
  for (const button of buttons) button.setAttribute("aria-pressed", button.value === method);
  const shown = changes.filter((change) => !change.element.hidden).length;
  document.getElementById("shown").textContent = `Showing ${shown} of ${changes.length}`;
  document.getElementById("empty").hidden = shown > 0;
  chip.hidden = method === null;
  chip.textContent = `${method} ×`;
}

function pick(name) {
  method = name === method ? null : name;
  update();
}

form.addEventListener("input", update);
form.addEventListener("submit", (event) => event.preventDefault());
chip.addEventListener("click", () => pick(null));
for (const button of buttons) button.addEventListener("click", () => pick(button.value));
update();
