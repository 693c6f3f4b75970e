/** A support agent under a Spanward budget: `MODEL_URL=http://127.0.0.1:11434/v1 MODEL=llama3.2 npm start`. */

import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { BatchSpanProcessor, NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import { generateText, stepCountIs, tool } from "ai";
import { z } from "zod";
import { Aborted, Guard } from "./guard.js";
import { protect } from "./protect.js";

const { MODEL_URL, MODEL, MODEL_API_KEY, OTEL_EXPORTER_OTLP_ENDPOINT: gateway = "http://127.0.0.1:4318" } = process.env;
if (!MODEL_URL || !MODEL) throw new Error("Set MODEL_URL to an OpenAI-compatible API, and MODEL to a model there.");

const guard = new Guard(gateway);
const exporter = new BatchSpanProcessor(new OTLPTraceExporter({ url: `${gateway}/v1/traces` }));
const provider = new NodeTracerProvider({ spanProcessors: [guard, exporter] });
provider.register();

const model = createOpenAICompatible({ name: "model", baseURL: MODEL_URL, apiKey: MODEL_API_KEY, includeUsage: true });
const search = tool({
  description: "Searches the orders.",
  inputSchema: z.object({ query: z.string() }),
  execute: async ({ query }) => `One order matches ${query}. It arrives on Friday.`,
});

try {
  const { text } = await guard.run("answer a customer", () =>
    generateText({
      ...protect({ model: model(MODEL), tools: { search } }, guard),
      prompt: "When does my order arrive?",
      stopWhen: stepCountIs(100),
    }),
  );
  console.log(text);
} catch (error) {
  if (!(error instanceof Aborted)) throw error;
  console.log(`Stopped by the rule ${error.rule}. ${error.message}`);
} finally {
  await provider.shutdown().catch((error) => console.warn(`Some spans were not exported: ${error}`));
}
