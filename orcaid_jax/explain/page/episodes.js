// Recorded episodes: a scrubber, under a plot of both policies' actions and a band of the rules.
if (data.episodes.length) {
  const [choice, plotted, step, play, canvas] = ["episode", "plotted", "step", "play", "timeline"].map(byId);
  const BAND = 10, TOP = 18, FRAME_MS = 50, STEP_WIDTH = 6;
  byId("episodes").hidden = false;
  byId("plotted-choice").hidden = data.discrete || data.actions.length === 1;
  offer(choice, data.episodes.map((episode) => episode.title));
  offer(plotted, data.actions.map((action) => action.name));

  const episode = () => data.episodes[choice.selectedIndex];
  let timer = null;

  function seek() {
    const { states, teacher } = episode();
    step.max = states.length - 1;
    show(states[step.valueAsNumber], "episode", teacher?.[step.valueAsNumber] ?? null);
  }

  function setPlaying(playing) {
    clearInterval(timer);
    timer = playing ? setInterval(advance, FRAME_MS) : null;
    play.textContent = playing ? "Pause" : "Play";
  }

  function advance() {
    step.value = (step.valueAsNumber + 1) % episode().states.length;
    seek();
    if (step.value === step.max) setPlaying(false);
  }

  painters.push(() => {
    if (view.source !== "episode") setPlaying(false);
    const { pen, width, height } = surface(canvas), shown = episode(), count = shown.states.length;
    shown.decisions ??= shown.states.map(decide);
    const numberOf = (action) => (data.discrete ? action : action?.[plotted.selectedIndex]) ?? NaN;
    const own = shown.decisions.map(({ action }) => numberOf(action)), its = shown.teacher?.map(numberOf) ?? [];
    const known = [...own, ...its].filter(Number.isFinite);
    const [low, high] = [Math.min, Math.max].map((pick) => known.reduce((a, b) => pick(a, b), known[0] ?? 0));
    // A window of steps around the present one, since a whole episode can be too dense to read.
    const span = Math.min(count, width / STEP_WIDTH);
    const first = Math.min(Math.max(step.valueAsNumber - span / 2, 0), count - span);
    const left = (t) => (width * (t - first + 0.5)) / span;
    const line = (values) => values.map((value, t) =>
      [left(t), TOP + (height - TOP - BAND - 4) * (1 - (value - low) / (high - low || 1))]);

    shown.decisions.forEach(({ rule }, t) => {
      pen.fillStyle = ruleColour(rule);
      pen.fillRect(left(t - 0.5), height - BAND, width / span + 1, BAND);
    });
    stroke(pen, line(its), themed("teacher"), [4, 2]);
    stroke(pen, line(own), themed("ink"));
    stroke(pen, [[left(step.valueAsNumber), TOP], [left(step.valueAsNumber), height]], "#2563eb");
    pen.fillStyle = themed("ink");
    pen.fillText(`— rules, from ${short(low)} to ${short(high)}`, 0, 11);
    Object.assign(pen, { fillStyle: themed("teacher"), textAlign: "right" });
    pen.fillText(its.length ? "- - teacher" : "", width, 11);
    byId("step-text").textContent = `Step ${step.valueAsNumber + 1} of ${count}`;
  });

  for (const input of [choice, step]) input.addEventListener("input", seek);
  plotted.addEventListener("input", repaint);
  play.addEventListener("click", () => setPlaying(timer === null));
  seek();
}
