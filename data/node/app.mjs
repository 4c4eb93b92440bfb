// Needs Node.js 18 or later, and no packages. The cases in messages.csv are model-written.
import { readFileSync } from "node:fs";
import { json } from "node:stream/consumers";

const request = await json(process.stdin);
// Each trial runs in a copy of this folder, which holds the patched prompt.
const system = readFileSync(new URL("prompt.md", import.meta.url), "utf8");
const earlier = request.history.map(({ role, text }) => ({ role, content: text }));

async function ask() {
  const base = process.env.ANTHROPIC_BASE_URL ?? "https://api.anthropic.com";
  const response = await fetch(`${base}/v1/messages`, {
    method: "POST",
    headers: {
      "content-type": "application/json",
      "anthropic-version": "2023-06-01",
      "x-api-key": process.env.ANTHROPIC_API_KEY,
    },
    body: JSON.stringify({
      model: request.model,
      max_tokens: 1024,
      system,
      messages: [...earlier, { role: "user", content: request.input }],
    }),
  });
  if (!response.ok) {
    // Reported this way, a rate limit is retried and a bad key stops the run.
    const retry_after = Number(response.headers.get("retry-after"));
    return { error: { status: response.status, message: await response.text(), retry_after } };
  }
  const { content, usage, model, stop_reason } = await response.json();
  const texts = content.filter((block) => block.type === "text").map((block) => block.text);
  return { answer: texts.join(""), usage, model, stop_reason };
}

const unreachable = (error) => ({ error: { status: 503, message: String(error) } });
console.log(JSON.stringify(await ask().catch(unreachable)));
