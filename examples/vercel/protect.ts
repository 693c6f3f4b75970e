/** Puts a checkpoint before each model and tool call of the Vercel AI SDK. */

import { context, trace } from "@opentelemetry/api";
import { type LanguageModelMiddleware, type Tool, type ToolSet, wrapLanguageModel } from "ai";
import type { Guard } from "./guard.js";

type Model = Parameters<typeof wrapLanguageModel>[0]["model"];
type Streamed = Awaited<ReturnType<Model["doStream"]>>["stream"];

const AsyncGeneratorFunction = async function* () {}.constructor;

/** Options to spread into `generateText` or `streamText`. */
export function protect<Tools extends ToolSet>({ model, tools }: { model: Model; tools: Tools }, guard: Guard) {
  const checked = Object.entries(tools).map(([name, tool]) => [name, checkedTool(tool, guard)]);
  return {
    model: wrapLanguageModel({ model, middleware: checkpoints(guard) }),
    tools: Object.fromEntries(checked) as Tools,
    experimental_telemetry: { isEnabled: true },
  };
}

function checkpoints(guard: Guard): LanguageModelMiddleware {
  return {
    specificationVersion: "v3",
    async wrapGenerate({ doGenerate }) {
      await guard.checkpoint("model");
      return doGenerate();
    },
    async wrapStream({ doStream, model }) {
      await guard.checkpoint("model");
      const result = await doStream();
      return { ...result, stream: reportingUsage(result.stream, model) };
    },
  };
}

/**
 * The SDK ends a streamed call's span only after its tools have run, too late for their checkpoints.
 * So the usage also goes into a span inside that one. The gateway counts the two as one turn.
 */
function reportingUsage(stream: Streamed, model: Model): Streamed {
  const call = context.active();
  return stream.pipeThrough(
    new TransformStream({
      transform(part, controller) {
        if (part.type === "finish") {
          const attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": model.modelId,
            "gen_ai.usage.input_tokens": part.usage.inputTokens.total,
            "gen_ai.usage.cache_read.input_tokens": part.usage.inputTokens.cacheRead,
            "gen_ai.usage.output_tokens": part.usage.outputTokens.total,
          };
          trace.getTracer("spanward").startSpan(`chat ${model.modelId}`, { attributes }, call).end();
        }
        controller.enqueue(part);
      },
    }),
  );
}

function checkedTool(tool: Tool, guard: Guard): Tool {
  const execute = tool.execute?.bind(tool);
  if (!execute) return tool;
  if (tool.execute instanceof AsyncGeneratorFunction) {
    return {
      ...tool,
      async *execute(input, options) {
        await guard.checkpoint("tool");
        yield* execute(input, options);
      },
    };
  }
  return { ...tool, execute: (input, options) => guard.checkpoint("tool").then(() => execute(input, options)) };
}
