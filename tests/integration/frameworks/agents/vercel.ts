/** An agent process like those in Python, built together with examples/vercel: `node vercel.js GATEWAY`. */

import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { trace } from "@opentelemetry/api";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { BatchSpanProcessor, NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import { generateText, stepCountIs, streamText, tool, type ToolSet } from "ai";
import { z } from "zod";
import { Aborted, Guard } from "./guard.js";
import { protect } from "./protect.js";

type Job = { model_url: string; stream: boolean; shape?: string; name?: string };

const gateway = process.argv[2];
const guard = new Guard(gateway, 60_000);
const exporter = new BatchSpanProcessor(new OTLPTraceExporter({ url: `${gateway}/v1/traces` }));
const provider = new NodeTracerProvider({ spanProcessors: [guard, exporter] });
provider.register();

async function ask(job: Job, tools: ToolSet): Promise<string> {
  const model = createOpenAICompatible({ name: "scripted", baseURL: job.model_url, includeUsage: true })("gpt-4o");
  const options = {
    ...protect({ model, tools }, guard),
    experimental_telemetry: { isEnabled: true, functionId: job.name },
    prompt: "When does my order arrive?",
    stopWhen: stepCountIs(100),
    maxRetries: job.shape === "retrying" ? 2 : 0,
  };
  return job.stream ? streamText({ ...options, onError() {} }).text : (await generateText(options)).text;
}

async function play(job: Job): Promise<object> {
  const facts = { trace_id: "", tool_runs: 0 };
  const tools = {
    search: tool({
      inputSchema: z.object({ query: z.string() }),
      async *execute({ query }) {
        facts.tool_runs++;
        yield "Searching.";
        yield `Found ${query}.`;
      },
    }),
    update: tool({
      inputSchema: z.object({ order: z.string() }),
      execute({ order }): string {
        facts.tool_runs++;
        throw new Error(`Order ${order} is locked.`);
      },
    }),
  };
  const specialist = tool({ inputSchema: z.object({}), execute: () => ask(job, tools) });
  try {
    const answer = await guard.run("answer a customer", () => {
      facts.trace_id = trace.getActiveSpan()!.spanContext().traceId;
      return ask(job, job.shape === "subagent" ? { specialist } : tools);
    });
    return { ...facts, answer };
  } catch (error) {
    return error instanceof Aborted ? { ...facts, aborted: error.rule } : { ...facts, error: String(error) };
  }
}

const server = createServer(async (request, response) => {
  const outcome = await play((await json(request)) as Job);
  await provider.forceFlush();
  response.end(JSON.stringify(outcome));
});
server.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${(server.address() as AddressInfo).port}`));
