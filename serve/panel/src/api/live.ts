// Messages only say what is stale; the data comes from the same queries as on first load. So a
// dropped connection loses nothing: once it is back, everything on screen is fetched again.
import { WebSocket } from "partysocket";
import { useEffect, useEffectEvent, useState } from "react";
import { queryClient, type Schemas } from "./client";
import type { Run } from "./queries";
import { getToken } from "./token";

type Message = { event: "ready" | "envelope" | "value" | "end" | "error"; data: unknown };
type Connection = "connecting" | "connected" | "reconnecting";

const GATHER_MS = 200;
const EVERYWHERE = ["run.*", "note.best", "op.asked", "op.approved", "artifact.changed"];
const WITHIN_A_RUN = ["op.sent", "op.done", "op.failed", "op.attempt", "note.*"];

const types = (kinds: string[]) => kinds.map((kind) => `types=${kind}`).join("&");

/** Listens to /ws with this query, which is read again at each attempt to connect. */
export function useSocket(id: string | null, query: () => string, hear: (m: Message) => void) {
  const [state, setState] = useState<Connection>("connecting");
  const onMessage = useEffectEvent(hear);
  const address = useEffectEvent(() => `${location.origin.replace("http", "ws")}/ws?${query()}`);
  useEffect(() => {
    if (id === null) return;
    const token = encodeURIComponent(getToken() ?? "")
      .replaceAll("(", "%28")
      .replaceAll(")", "%29");
    const socket = new WebSocket(() => address(), ["agent-engine", `bearer.${token}`], {
      minReconnectionDelay: 500,
      maxReconnectionDelay: 5000,
    });
    socket.onopen = () => setState("connected");
    socket.onclose = () => setState("reconnecting");
    socket.onmessage = (event) => onMessage(JSON.parse(event.data));
    return () => {
      socket.onclose = null;
      socket.close();
    };
  }, [id]);
  return state;
}

const stale = new Map<string, string[]>();
let refreshing = false;

/** One round of fetches at a time, with a rest as long, so a busy run cannot swamp the server. */
async function refresh(...key: string[]) {
  stale.set(key.join("/"), key);
  if (refreshing) return;
  refreshing = true;
  for (let rest = GATHER_MS; stale.size;) {
    await new Promise((wake) => setTimeout(wake, rest));
    const [keys, start] = [[...stale.values()], performance.now()];
    stale.clear();
    // A first load cannot be restarted, and may have been read before the change.
    for (const one of keys)
      if (queryClient.isFetching({ queryKey: one })) stale.set(one.join("/"), one);
    await Promise.all(
      keys.map((queryKey) => queryClient.invalidateQueries({ queryKey }, { cancelRefetch: false })),
    );
    rest = Math.max(GATHER_MS, performance.now() - start);
  }
  refreshing = false;
}

export function useLiveUpdates() {
  const [connections, setConnections] = useState(0);
  const state = useSocket(
    "everything",
    () => types(EVERYWHERE),
    ({ event, data }) => {
      if (event === "ready") {
        if (connections) void refresh();
        else void refresh("runs");
        setConnections(connections + 1);
      }
      if (event !== "envelope") return;
      const { run_id, kind } = data as Schemas["Envelope"];
      if (run_id === null) return void refresh("artifacts");
      void refresh("runs");
      void refresh("run", run_id);
      if (kind === "run.resumed" || kind === "run.changed") void refresh("request", run_id);
    },
  );
  // A server that was started again has a new token. Only a request can tell.
  useEffect(() => {
    if (state !== "reconnecting") return;
    const probe = () => queryClient.invalidateQueries({ queryKey: ["artifacts", "system"] });
    const timer = setInterval(probe, 5000);
    return () => clearInterval(timer);
  }, [state]);
  return state;
}

/** Follows every step of a run that is on screen. */
export function useLiveRun(run: Run) {
  useSocket(
    run.status === "running" ? run.run_id : null,
    () => `run_id=${encodeURIComponent(run.run_id)}&after=${run.last_seq}&${types(WITHIN_A_RUN)}`,
    () => void refresh("run", run.run_id),
  );
}
