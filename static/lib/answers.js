// The shapes of the API's answers, as far as the pages use them. docs/api.md says what each field means.

/**
 * @typedef {{ missed: number, more: boolean }} LogPage
 * @typedef {Record<"total" | "waiting" | "queued" | "processing" | "done" | "failed" | "cancelled", number>} Counts
 * @typedef {{ task: string, name: string, job: string, worker: string, lane: number, start: number }} RunningTask
 * @typedef {{ now: number, tasks: RunningTask[] }} Running
 * @typedef {{ time: number, worker: string, stream: string, source: string | null, text: string }} Line
 * @typedef {{ from: string, to: string, edges: number }} Dependency
 * @typedef {{ job: Job, groups: Group[], dependencies: Dependency[] }} JobInFull
 * @typedef {Record<"p50" | "p90" | "p99" | "mean" | "total", number>} Latency
 * @typedef {{ name: string, calls: number, errors: number, waiting: Latency, running: Latency }} Method
 */

/**
 * @typedef {RunningTask & { mixed: boolean }
 *   & Record<"stop" | "tasks" | "failed" | "cancelled", number>
 *   & Record<"transfer" | "compute" | "actor_wait" | "lent", number>} TaskSpan
 */

/**
 * @typedef {Record<"cores" | "memory_bytes" | "stored_bytes" | "spilled_bytes", number>
 *   & Record<"incoming_rate" | "outgoing_rate", number>} Usage
 * @typedef {Record<`${"result" | "actor" | "executor" | "pool" | "worker"}_bytes`, number>} Owners
 * @typedef {{ job: string, name: string, bytes: number }} Holding
 * @typedef {Usage & Owners & { time: number, worker: string, holdings: Holding[] }} Sample
 * @typedef {Usage & { name: string, address: string, paused: boolean, resources: Record<string, number> }
 *   & { state: string, backups: number }
 *   & Record<"pid" | "threads" | "assigned" | "executed" | "memory_limit" | "other_bytes" | "joined", number>
 *   & Record<"incoming_bytes" | "outgoing_bytes" | "running" | "results" | "actors" | "executors", number>} Worker
 * @typedef {{ task: string, name: string, key: string | null, size: number }
 *   & Record<"workers" | "kept_by", string[]>} Result
 * @typedef {{ worker: Worker, running: RunningTask[], largest: Result[], log: Line[] }} WorkerInFull
 */

/**
 * @typedef {Record<"id" | "type" | "job" | "state", string> & Record<"name" | "worker" | "reason", string | null>
 *   & Record<"calls" | "errors" | "calls_per_second" | "busy" | "task_wait", number>
 *   & Record<"queued" | "parked" | "peak_queued", number>
 *   & { durability: string, backup: string | null, recoveries: { count: number, rolled_back_to: number | null } }
 *   & { current: { method: string, seconds: number } | null }
 *   & { methods: Method[], callers: { name: string, calls: number }[] }} Actor
 */

/**
 * @typedef {{ name: string, tasks: Counts, compute: number, time_left: number | null }} Work
 * @typedef {Work & { id: string, state: string, started: number, ended: number | null, actors: number }
 *   & Record<"client" | "host" | "user", string | null> & { transferred_bytes: number }} Job
 * @typedef {Work & { job: string, mean: number | null, longest: number | null, output_bytes: number }
 *   & { span: string | null, first: number | null, last: number | null }} Group
 */

/**
 * @typedef {Record<"id" | "name" | "job" | "state", string> & Record<"start" | "duration" | "size", number | null>
 *   & { key: string | null, worker: string | null, attempt: number, submitted: number }} Task
 * @typedef {Record<"attempt" | "start" | "duration" | "transfer" | "actor_wait" | "lent", number>
 *   & { worker: string, error: string | null }} Attempt
 * @typedef {{ id: string, name: string | null, state: string | null, size: number | null }} Input
 * @typedef {{ time: number, event: string, worker: string | null }} Happening
 * @typedef {{ task: Task, history: Happening[], inputs: Input[], input_count: number, attempts: Attempt[],
 *   error: string | null, reasons: string[], output: Line[], has_stack: boolean }} TaskInFull
 */

/**
 * @typedef {Record<"job" | "name" | "kind" | "cause" | "message", string> & Record<"tasks" | "workers", string[]>
 *   & Record<"count" | "dependents" | "first" | "last", number>} Cause
 */

/**
 * @typedef {Record<"task" | "name" | "worker", string> & Record<"start" | "duration" | "transfer", number>} Step
 * @typedef {Record<"from" | "to", string> & Record<"transfers" | "bytes" | "duration" | "bandwidth", number>} SlowLink
 * @typedef {"seconds" | "bytes" | "bytes_per_second" | "share" | "count"} Unit
 * @typedef {Record<"kind" | "title" | "detail" | "advice", string>
 *   & Record<"actor" | "task" | "name" | "worker" | "peer", string | null>
 *   & { cost: number, figures: { label: string, value: number, unit: Unit }[] }} Finding
 * @typedef {"compute" | "waiting" | "moving" | "decoding" | "spilling" | "slot" | "client"} WallUse
 * @typedef {object} Diagnosis
 * @property {Job} job
 * @property {number} elapsed
 * @property {Record<"total" | "compute" | "transfer" | "actor_wait" | "other_jobs" | "idle", number>} slot_time
 * @property {Record<"total" | WallUse, number>} wall_time
 * @property {string} summary
 * @property {{ duration: number, tasks: number, steps: Step[] }} critical_path
 * @property {SlowLink[]} links
 * @property {Finding[]} findings
 */

/**
 * @typedef {{ parent: number | null, name: string, seconds: number }} Frame
 * @typedef {{ seconds: number, since: number | null, frames: Frame[] }} Profile
 * @typedef {Record<"job" | "job_name" | "name", string> & Record<"stored_bytes" | "peak_stored_bytes", number>
 *   & { peak_heap_bytes: number | null }} FunctionMemory
 * @typedef {{ id: string, name: string, worker: string, bytes: number }} ActorMemory
 * @typedef {{ functions: FunctionMemory[], actors: ActorMemory[], largest: Result[] }} Memory
 */

export {};
