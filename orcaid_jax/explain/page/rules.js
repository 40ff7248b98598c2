// The rules as the library runs them, in float32. Rules are numbered from 1, and 0 is none.
const data = JSON.parse(document.getElementById("data").textContent);
const f32 = Math.fround;

function dot(weights, state) {
  let sum = 0;
  for (let f = 0; f < state.length; f++) sum = f32(sum + f32(f32(weights[f]) * f32(state[f])));
  return sum;
}

const holding = (state) => data.conditions.map((c) => dot(c.weights, state) <= f32(c.limit));
const margins = (state) =>
  data.conditions.map((c) => c.weights.reduce((rest, w, f) => rest - w * state[f], c.limit));
const met = (clause, holds) => clause.every(([c, wanted]) => holds[c] === wanted);
const acting = (holds) => data.rules.findIndex((r) => r.clauses.some((c) => met(c, holds))) + 1;
const isLegal = (state, a) => !data.masked || state[state.length - data.actions.length + a] > 0.5;

// `values` are clipped actions or scores. `action` is those, or an index, or null if there is none.
function act(rule, state) {
  if (!rule) return { values: null, action: null };
  const { gains, offsets } = data.rules[rule - 1];
  const values = data.actions.map(({ low = -Infinity, high = Infinity }, a) =>
    Math.min(Math.max(f32(dot(gains[a], state) + f32(offsets[a])), f32(low)), f32(high)));
  if (!data.discrete) return { values, action: values };
  let best = null;
  values.forEach((score, a) => {
    if (isLegal(state, a) && (best === null || score > values[best])) best = a;
  });
  return { values, action: best };
}

function decide(state) {
  const holds = holding(state), rule = acting(holds);
  return { rule, holds, ...act(rule, state) };
}

// The rule at each offset of two features from `state`, without working out every sum again.
function slice(state, first, second = first) {
  const base = margins(state), holds = base.map(() => false);
  const [u, v] = [first, second].map((f) => data.conditions.map((c) => c.weights[f]));
  return (du, dv = 0) => {
    for (let c = 0; c < base.length; c++) holds[c] = base[c] >= u[c] * du + v[c] * dv;
    return acting(holds);
  };
}

// For each feature, the nearest move down and up that changes the rule, or null.
function moves(state) {
  const holds = holding(state), rule = acting(holds), room = margins(state);
  return data.features.map(({ binary }, f) => [-1, 1].map((way) => {
    const rates = data.conditions.map((c) => way * c.weights[f]);
    if (binary) {
      const other = acting(rates.map((rate, c) => (rate ? room[c] >= rate : holds[c])));
      return other !== rule && Math.abs(state[f] + way - 0.5) <= 0.5 ? { by: way, rule: other } : null;
    }
    const distances = rates.map((rate, c) => ((holds[c] ? rate > 0 : rate < 0) ? room[c] / rate : Infinity));
    for (const distance of distances.filter(Number.isFinite).sort((a, b) => a - b)) {
      const other = acting(holds.map((was, c) => was !== (distances[c] <= distance)));
      if (other !== rule) return { by: way * Math.max(distance, 0), rule: other };
    }
    return null;
  }));
}
