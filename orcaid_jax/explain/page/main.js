// The active rule, the list of all rules, and the first paint.
const item = (...children) => element("li", {}, ...children);

function inWords(action) {
  if (action === null) return data.defers ? "acts here" : "no action";
  if (data.discrete) return data.actions[action].name;
  return data.actions.map(({ name }, a) => `${name} = ${short(action[a])}`).join(", ");
}

function actionRows({ values, action }) {
  const taught = view.teacher !== null, headings = ["", data.discrete ? "score" : "rules", ...(taught ? ["teacher"] : [])];
  const rows = data.actions.map(({ name }, a) => {
    const own = !values ? "none" : isLegal(view.state, a) ? short(values[a]) : "not legal";
    const its = !taught ? [] : [data.discrete ? (view.teacher === a ? "chosen" : "") : short(view.teacher[a])];
    const cells = [own, ...its].map((text) => element("td", {}, text));
    return element("tr", { className: action === a ? "chosen" : "" }, element("th", { scope: "row" }, name), ...cells);
  });
  return [element("tr", {}, ...headings.map((text) => element("th", { scope: "col" }, text))), ...rows];
}

painters.push((decision) => {
  const { rule, holds, action } = decision, active = data.rules[rule - 1], room = margins(view.state);
  const name = ruleName(rule).replace(/^./, (first) => first.toUpperCase());
  byId("now").replaceChildren(swatch(rule), element("b", {}, name), `: ${inWords(action)}`);
  byId("rule-title").replaceChildren(swatch(rule), active?.title ?? name);
  byId("actions").replaceChildren(...actionRows(decision));
  const clause = active?.clauses.find((each) => met(each, holds)) ?? [];
  byId("conditions").replaceChildren(...clause.map(([c, wanted], place) => item(
    element("b", {}, `${place ? "and" : "if"} ${wanted ? "" : "not "}c${c + 1}: `),
    `${data.conditions[c].text} `,
    element("small", {}, `(margin ${short(room[c], 3)})`),
  )));
  byId("formulas").replaceChildren(...(active?.formulas ?? []).map((line, place) =>
    item(element("b", {}, place ? "" : "then "), line)));
});

const list = (lines) => element("ul", {}, ...lines.map((line) => item(line)));
byId("summary").textContent = data.summary;
byId("all").append(
  list(data.conditions.map(({ text }, c) => `c${c + 1}: ${text}`)),
  ...data.rules.flatMap(({ title, premises, formulas }, r) =>
    [element("h3", {}, swatch(r + 1), title), list([...premises, ...formulas])]),
  list(data.notes),
);
addEventListener("resize", repaint);
repaint();
