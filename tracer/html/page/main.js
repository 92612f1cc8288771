// Opens the trace that is stored in the page, and connects the views.

import { connectControls } from "#controls";
import { showDetails } from "#detail";
import { byId, fill } from "#dom";
import { makeLanes } from "#lanes";
import { showOverview } from "#overview";
import { Panes } from "#panes";
import { Store } from "#state";
import { Timeline } from "#timeline";
import { unpack } from "#trace";

const stored = byId("trace");
const trace = await unpack(stored.textContent ?? "").catch((error) => {
  fill(byId("waiting"), `This report is damaged, and cannot be read: ${error}`);
  throw error;
});
stored.remove();
byId("waiting").remove();
byId("report").hidden = false;
const [store, lanes] = [new Store(trace), makeLanes(trace)];
const panes = new Panes(store);
showDetails(store);
showOverview(store, lanes.values());
connectControls(store, new Timeline(store, lanes), panes);
