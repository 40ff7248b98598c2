// With a server: sliders for the simulator's own state, from which it works out the features.
if (data.controls) {
  const [picture, note] = ["picture", "picture-note"].map(byId);
  const values = data.controls.map((control) => control.value);
  let busy = false, changed = false;
  byId("simulator").hidden = false;

  // One request at a time, and always for the latest values.
  async function pose() {
    changed = true;
    if (busy) return;
    busy = true;
    while (changed) {
      changed = false;
      try {
        const reply = await fetch("state", { method: "POST", body: JSON.stringify(values) });
        if (!reply.ok) throw new Error(await reply.text());
        const answer = await reply.json();
        picture.src = answer.picture;
        show(answer.state, "simulator", answer.teacher ?? null);
      } catch (error) {
        picture.className = "stale";
        note.textContent = `The server gave no picture: ${error.message}`;
      }
    }
    busy = false;
  }

  data.controls.forEach((control, place) => {
    const { set } = slider(byId("controls"), control, (value) => {
      set((values[place] = value));
      pose();
    });
    set(control.value);
  });
  painters.push(() => {
    const live = view.source === "simulator";
    picture.className = live ? "" : "stale";
    note.textContent = live ? "These sliders set the state." : "The features have left this state. Move a slider here to return.";
  });
  pose();
}
