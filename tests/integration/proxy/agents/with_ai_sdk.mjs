// An agent on Vercel's AI SDK. It knows nothing of Spanward.
import { openai } from "@ai-sdk/openai";
import { generateText, stepCountIs, tool } from "ai";
import { z } from "zod";

const lookup = tool({
  inputSchema: z.object({ order: z.number() }),
  execute: async ({ order }) => {
    if (!order) throw new Error("The order book is locked.");
    return `Order ${order} is not the one.`;
  },
});

await generateText({ model: openai("gpt-4o"), prompt: "Find my order.", tools: { lookup }, stopWhen: stepCountIs(30) });
