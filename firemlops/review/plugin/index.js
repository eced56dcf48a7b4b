// The client side of a verdict: only the browser knows what is on the reviewer's screen.
//
// Every use of the App's private interfaces is in this file: VITE_NO_STATE, the Relay record source,
// the `data-cy` attributes, the selection atoms and the `setSample` mutation. FiftyOne has no public
// equivalents. tests/review/test_app.py drives each in Chromium, and fails when one changes.
(() => {
  const PLUGIN = "@firemlops/review";
  const SAVE_TIMEOUT_MS = 60_000;
  const POLL_INTERVAL_MS = 50;
  const EXIT_KEYS = ["Escape", "ArrowLeft", "ArrowRight"];
  const EXIT_BUTTONS = "[data-cy=explore], :has(> [data-cy^=nav-][data-cy$=-button])";
  const MODAL_BACKDROP = "[data-cy=modal]";
  const { __fos__: state, __foo__: operators } = window;

  // By default the App mirrors each browser's selection, opened image and view in every other.
  // Its multi-user switch, VITE_NO_STATE, is read from a new object literal on each use, so the
  // prototype is the only way to set it in a built App.
  Object.defineProperty(Object.prototype, "VITE_NO_STATE", { value: true, writable: true });

  // Each sample as this browser last received it. Relay's own store drops the grid's samples.
  const loadedSamples = new Map();
  const recordSource = state.getCurrentEnvironment().getStore().getSource();
  const setRecord = recordSource.set.bind(recordSource);
  recordSource.set = (recordId, record) => {
    const sample = typeof record?.sample === "string" ? JSON.parse(record.sample) : record?.sample;
    if (sample?._id) {
      const detections = sample.ground_truth?.detections ?? [];
      const boxes = detections.map((box) => [box.label ?? null, box.bounding_box ?? []]);
      loadedSamples.set(sample._id, { boxes, verdict: sample.verdict ?? null });
    }
    setRecord(recordId, record);
  };

  // The element exists only while the editor, the Annotate tab, is open.
  const getSaveState = () => document.querySelector("[data-cy=annotation-save-state]")?.dataset;
  const hasUnsavedEdits = () => getSaveState()?.settled === "false";

  async function pollSaveState() {
    const deadline = Date.now() + SAVE_TIMEOUT_MS;
    while (hasUnsavedEdits() && Date.now() < deadline) {
      await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
    }
    return getSaveState()?.settled === "true";
  }

  /** The editor saves on a 3 s timer. Resolves to whether it has saved every edit. */
  let pendingSave = null;
  const waitUntilSaved = () =>
    (pendingSave ??= pollSaveState().finally(() => (pendingSave = null)));

  /** The editor discards unsaved edits on exit, so replay such an event once they are saved. */
  async function deferExit(event) {
    const { target, type } = event;
    const isExit =
      type === "keydown"
        ? EXIT_KEYS.includes(event.key) && !target.matches("input, textarea")
        : target.matches(MODAL_BACKDROP) || target.closest(EXIT_BUTTONS);
    if (!isExit || !hasUnsavedEdits()) return;
    event.stopImmediatePropagation();
    if (pendingSave || !(await waitUntilSaved())) return;
    const receiver = target.isConnected ? target : document.body;
    if (type === "click") receiver.dispatchEvent(new PointerEvent("pointerdown", event));
    receiver.dispatchEvent(new event.constructor(type, event));
  }
  for (const type of ["keydown", "click"]) window.addEventListener(type, deferExit, true);
  window.addEventListener("beforeunload", (event) => {
    if (hasUnsavedEdits()) event.preventDefault();
  });

  class SubmitVerdict extends operators.Operator {
    get config() {
      return new operators.OperatorConfig({ name: "submit_verdict", unlisted: true });
    }

    async execute({ params, currentSample, selectedSamples, selectedLabels }) {
      // A box stays selected after its image is left. Only the Explore tab shows it as selected.
      const boxIds = (currentSample && !getSaveState() ? selectedLabels : [])
        .filter((label) => label.sampleId === currentSample)
        .map((label) => label.labelId);
      if (hasUnsavedEdits() && !(await waitUntilSaved())) {
        const message = "The edited boxes could not be saved, so the verdict was not stored.";
        return operators.executeOperator("notify", { message, variant: "error" });
      }
      const sampleIds = currentSample ? [currentSample] : [...selectedSamples.keys()];
      const displayed = Object.fromEntries(
        sampleIds.map((id) => [id, { ...loadedSamples.get(id), box_ids: boxIds }]),
      );
      operators.executeOperator(`${PLUGIN}/give_verdict`, { choice: params.choice, displayed });
    }
  }

  /** A new page starts with the server's copy of the selection, which may be another browser's. */
  class ClearSharedSelection extends operators.Operator {
    get config() {
      return new operators.OperatorConfig({ name: "clear_shared_selection", unlisted: true });
    }

    async execute(ctx) {
      ctx.state.set(state.selectedSamples, new Map());
      ctx.state.set(state.selectedLabels, []);
      // The server remembers an image that was open during a reload, and would open it for all.
      const query = 'mutation { setSample(subscription: "", session: null, groupId: null, id: null) }';
      await window.__fou__.getFetchFunction()("POST", "/graphql", { query });
    }
  }

  operators.registerOperator(SubmitVerdict, PLUGIN);
  operators.registerOperator(ClearSharedSelection, PLUGIN);
  // The App may have run its `onStartup` operators before this script loaded.
  operators.executeOperator(`${PLUGIN}/clear_shared_selection`);
})();
