/** Asks a Spanward gateway, over plain HTTP, whether the current trace may take its next step. */

import { SpanStatusCode, trace } from "@opentelemetry/api";
import type { ReadableSpan, SpanProcessor } from "@opentelemetry/sdk-trace-base";
import { inBatches, post } from "./sending.js";

export type Step = "model" | "tool" | "none";
type Abort = { rule: string; limit: number; observed: number; message: string };
type Reply = { abort: Abort | null; spans_stored: boolean; tally_id?: string };
/** A gateway that has no room counts spans in memory alone, in a tally that a restart loses. */
type Run = {
  uncounted: Set<ReadableSpan>;
  counted: Set<ReadableSpan>;
  tallyId: string;
  agents: Set<string>;
  refusal?: Aborted;
};

const MOST_UNSTORED = 4096;
const MOST_TALLIES = 3;

export class Aborted extends Error {
  override readonly name = "Aborted";
  readonly rule: string;
  readonly limit: number;
  readonly observed: number;

  constructor({ rule, limit, observed, message }: Abort) {
    super(message);
    [this.rule, this.limit, this.observed] = [rule, limit, observed];
  }
}

/** Add it to the tracer provider beside an exporter to the gateway, which counts a span once however often it comes. */
export class Guard implements SpanProcessor {
  readonly #runs = new Map<string, Run>();
  /** An exporter gives up after seconds of push-back, so these are sent until they are stored. */
  readonly #unstored = new Set<ReadableSpan>();
  readonly #timer = setInterval(() => this.forceFlush(), 1000).unref();
  #flushing?: Promise<void>;

  constructor(
    readonly endpoint: string,
    readonly timeoutMs = 2000,
  ) {}

  /** Runs `work` as one trace. If a checkpoint in it is refused this throws `Aborted`, whatever `work` made of it. */
  run<T>(name: string, work: () => PromiseLike<T>): Promise<T> {
    return trace.getTracer("spanward").startActiveSpan(name, async (span) => {
      const { traceId } = span.spanContext();
      const outer = this.#runs.get(traceId);
      const run = outer ?? { uncounted: new Set(), counted: new Set(), tallyId: "", agents: new Set() };
      this.#runs.set(traceId, run);
      try {
        const result = await work();
        if (run.refusal) throw run.refusal;
        return result;
      } catch (error) {
        span.setStatus({ code: SpanStatusCode.ERROR });
        throw run.refusal ?? error;
      } finally {
        span.end();
        if (!outer) this.#runs.delete(traceId);
      }
    });
  }

  /** Hands over the run's ended spans, and throws `Aborted` if it may not go on. With no gateway it goes on. */
  async checkpoint(step: Step): Promise<void> {
    const traceId = trace.getActiveSpan()?.spanContext().traceId;
    const run = traceId && this.#runs.get(traceId);
    if (!run) throw new Error("A protected agent has to be called inside guard.run().");
    try {
      const abort = await this.#ask(traceId, step, run);
      if (abort) run.refusal = new Aborted(abort);
    } catch (error) {
      console.warn(`The Spanward gateway is unavailable: ${error}`);
    }
    if (run.refusal) throw run.refusal;
  }

  /** The question goes with the last batch of the spans that have not been counted. */
  async #ask(traceId: string, step: Step, run: Run): Promise<Abort | null> {
    const agents = new URLSearchParams([...run.agents].map((name): [string, string] => ["agent", name]));
    tallies: for (let attempt = 0; attempt < MOST_TALLIES; attempt++) {
      let tallyId = run.counted.size ? run.tallyId : "";
      const batches = run.uncounted.size ? [...inBatches([...run.uncounted])] : [[]];
      for (const batch of batches) {
        const query = `trace_id=${traceId}&next=${batch === batches.at(-1) ? step : "none"}&tally_id=${tallyId}`;
        const reply = (await post(`${this.endpoint}/v1/checkpoint?${query}&${agents}`, batch, this.timeoutMs)) as Reply;
        this.#note(run, batch, reply);
        if (reply.abort) return reply.abort;
        if (tallyId && tallyId !== reply.tally_id) continue tallies;
        tallyId = reply.tally_id ?? "";
      }
      return null;
    }
    throw new Error("it keeps losing the counts of spans that it has not stored");
  }

  /** Only after the reply, so that a checkpoint that overtakes this one carries the batch too. */
  #note(run: Run, batch: ReadableSpan[], reply: Reply): void {
    if (reply.tally_id && reply.tally_id !== run.tallyId) {
      run.uncounted = new Set([...run.counted, ...run.uncounted]);
      run.counted.clear();
      run.tallyId = reply.tally_id;
    }
    for (const span of batch) {
      run.uncounted.delete(span);
      if (reply.spans_stored) this.#unstored.delete(span);
      else run.counted.add(span);
    }
  }

  onEnd(span: ReadableSpan): void {
    const run = this.#runs.get(span.spanContext().traceId);
    if (!run) return;
    run.uncounted.add(span);
    this.#unstored.add(span);
    if (this.#unstored.size > MOST_UNSTORED) this.#unstored.delete(this.#unstored.values().next().value!);
  }

  /** An agent's own span ends too late to choose its budget, so checkpoints name it. */
  onStart(span: ReadableSpan): void {
    const name = span.attributes["gen_ai.agent.name"] ?? span.attributes["ai.telemetry.functionId"];
    if (name) this.#runs.get(span.spanContext().traceId)?.agents.add(String(name));
  }

  forceFlush(): Promise<void> {
    return (this.#flushing ??= this.#export().finally(() => (this.#flushing = undefined)));
  }

  async #export(): Promise<void> {
    for (const batch of inBatches([...this.#unstored])) {
      const isStored = await post(`${this.endpoint}/v1/traces`, batch, this.timeoutMs).then(Boolean, () => false);
      for (const span of batch) this.#unstored.delete(span);
      if (isStored) continue;
      for (const span of batch) this.#unstored.add(span); // at the back, so that they hold up no others
      return;
    }
  }

  async shutdown(): Promise<void> {
    clearInterval(this.#timer);
    await this.#flushing;
    await this.forceFlush();
  }
}
