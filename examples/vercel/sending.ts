/** Posts spans to a Spanward gateway in requests of about a megabyte. */

import { createHash } from "node:crypto";
import type { Attributes } from "@opentelemetry/api";
import { JsonTraceSerializer } from "@opentelemetry/otlp-transformer";
import type { ReadableSpan } from "@opentelemetry/sdk-trace-base";

const BATCH_BYTES = 900_000;
const LONGEST_VALUE = 1024;

export function* inBatches(spans: ReadableSpan[]): Generator<ReadableSpan[]> {
  let [batch, size] = [[] as ReadableSpan[], 0];
  for (const span of spans) {
    const own = 500 + JSON.stringify([span.attributes, span.events]).length;
    if (batch.length && size + own > BATCH_BYTES) {
      yield batch;
      [batch, size] = [[], 0];
    }
    batch.push(span);
    size += own;
  }
  if (batch.length) yield batch;
}

/** If they are too large for the gateway, they go without their long values, and so still count. */
export async function post(url: string, spans: ReadableSpan[], timeoutMs: number): Promise<unknown> {
  const send = (spans: ReadableSpan[]) =>
    fetch(url, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: spans.length ? JsonTraceSerializer.serializeRequest(spans) : undefined,
      signal: AbortSignal.timeout(timeoutMs),
    });
  let response = await send(spans);
  if (response.status === 413) response = await send(spans.map(shortened));
  if (!response.ok) throw new Error(`status ${response.status}`);
  return response.json();
}

function shortened(span: ReadableSpan): ReadableSpan {
  return Object.create(span, {
    attributes: { value: { ...withDigests(span.attributes), "spanward.payload_lost": true } },
    events: { value: span.events.map((event) => ({ ...event, attributes: withDigests(event.attributes) })) },
  });
}

function withDigests(attributes: Attributes = {}): Attributes {
  const entries = Object.entries(attributes).map(([key, value]) => {
    const text = String(value);
    return [key, text.length > LONGEST_VALUE ? `<LOST ${createHash("sha256").update(text).digest("hex")}>` : value];
  });
  return Object.fromEntries(entries);
}
