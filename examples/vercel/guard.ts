/** Asks a Spanward gateway, over plain HTTP, whether the current trace may take its next step. */

import { SpanStatusCode, trace } from "@opentelemetry/api";
import { JsonTraceSerializer } from "@opentelemetry/otlp-transformer";
import type { ReadableSpan, SpanProcessor } from "@opentelemetry/sdk-trace-base";

export type Step = "model" | "tool" | "none";
type Abort = { rule: string; limit: number; observed: number; message: string };
type Run = { ended: Set<ReadableSpan>; refusal?: Aborted };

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

  constructor(
    readonly endpoint: string,
    readonly timeoutMs = 2000,
  ) {}

  /** Runs `work` as one trace. If a checkpoint in it is refused this throws `Aborted`, whatever `work` made of it. */
  run<T>(name: string, work: () => PromiseLike<T>): Promise<T> {
    return trace.getTracer("spanward").startActiveSpan(name, async (span) => {
      const { traceId } = span.spanContext();
      const outer = this.#runs.get(traceId);
      const run = outer ?? { ended: new Set() };
      this.#runs.set(traceId, run);
      try {
        const result = await work();
        if (run.refusal) throw run.refusal;
        return result;
      } catch (error) {
        span.setStatus({ code: SpanStatusCode.ERROR });
        throw run.refusal ?? error;
      } finally {
        if (!outer) this.#runs.delete(traceId);
        span.end();
      }
    });
  }

  /** Hands over the run's ended spans, and throws `Aborted` if it may not go on. With no gateway it goes on. */
  async checkpoint(step: Step): Promise<void> {
    const traceId = trace.getActiveSpan()?.spanContext().traceId;
    const run = traceId && this.#runs.get(traceId);
    if (!run) throw new Error("A protected agent has to be called inside guard.run().");
    try {
      const abort = await this.#ask(traceId, step, run.ended);
      if (abort) run.refusal = new Aborted(abort);
    } catch (error) {
      console.warn(`The Spanward gateway is unavailable: ${error}`);
    }
    if (run.refusal) throw run.refusal;
  }

  async #ask(traceId: string, step: Step, ended: Set<ReadableSpan>): Promise<Abort | null> {
    const spans = [...ended];
    const response = await fetch(`${this.endpoint}/v1/checkpoint?trace_id=${traceId}&next=${step}`, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: spans.length ? JsonTraceSerializer.serializeRequest(spans) : undefined,
      signal: AbortSignal.timeout(this.timeoutMs),
    });
    if (!response.ok) throw new Error(`status ${response.status}`);
    const { abort } = (await response.json()) as { abort: Abort | null };
    // Only now, so that a checkpoint that overtakes this one carries them too.
    for (const span of spans) ended.delete(span);
    return abort;
  }

  onEnd(span: ReadableSpan): void {
    this.#runs.get(span.spanContext().traceId)?.ended.add(span);
  }

  onStart(): void {}
  async forceFlush(): Promise<void> {}
  async shutdown(): Promise<void> {}
}
