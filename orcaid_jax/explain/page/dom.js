// Names are the user's text, so they only ever enter the page as text nodes.
const byId = (id) => document.getElementById(id);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const short = (value, digits = 4) => String(Number(value.toPrecision(digits)));
const ruleName = (rule) => (rule ? `rule ${rule}` : data.defers ? "the teacher" : "no rule");
// The golden angle keeps any number of rules apart.
const ruleColour = (rule) => (rule ? `hsl(${(rule * 137.5 + 70) % 360} 62% ${[62, 74, 68][rule % 3]}%)` : "#aaa");
const swatch = (rule) => element("span", { className: "swatch", style: `background:${ruleColour(rule)}` });
const themed = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

function offer(select, names, chosen = 0) {
  select.append(...names.map((name, place) => new Option(name, place)));
  select.selectedIndex = chosen;
}

// A cleared canvas that is sharp on any screen, and its size in CSS pixels.
function surface(canvas) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight], pen = canvas.getContext("2d");
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";
  return { pen, width, height };
}

function stroke(pen, points, colour, dashes = []) {
  pen.beginPath();
  for (const [x, y] of points) pen.lineTo(x, y);
  pen.strokeStyle = colour;
  pen.setLineDash(dashes);
  pen.stroke();
}

// What the page shows. `teacher` is its action, known only in recorded and simulated states.
const view = { state: data.start, teacher: null, source: "hand" };
const painters = [];

function show(state, source = "hand", teacher = null) {
  Object.assign(view, { state, source, teacher });
  repaint();
}

function repaint() {
  const decision = decide(view.state);
  for (const paint of painters) paint(decision);
}
