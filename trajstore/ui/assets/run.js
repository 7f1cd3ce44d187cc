// The screen of one run or experiment. `sweepContent`, `trainingContent` and `bufferContent` may be async.

// The parts of a report that belong to one id.
function partOf(report, id) {
  const has = (entry) => entry.key === id || entry.run_id === id;
  return { ...report, runs: report.runs.filter(has), experiments: report.experiments.filter(has), buffers: report.buffers.filter(has) };
}

function contentOf(report) {
  const part = async (key, content) => element("div", { key }, await content);
  return Promise.all([
    ...report.runs.map((run) => part(`sweep ${run.key}`, sweepContent(run, report))),
    ...report.experiments.map((found) => part(`training ${found.key}`, trainingContent(found, report))),
    ...report.buffers.map((buffer) => part(`buffer ${buffer.run_id}`, bufferContent(buffer))),
  ]);
}

screens.run = async ({ id, metric, direction }) => {
  const asked = { id, metric, direction };
  const report = isLive ? { ...(await ask("run", asked)), asked } : partOf(await ask("report"), id);
  const [first] = [...report.runs, ...report.experiments, ...report.buffers];
  if (!first) throw new Error(`No run or experiment here has the id "${id}".`);
  return { title: first.run, content: await contentOf(report) };
};
