// Streams one chat completion with OpenAI's own client, and prints the outcome as JSON.
const { OpenAI } = require("openai");

async function main(baseURL) {
  const client = new OpenAI({ baseURL, apiKey: "none", maxRetries: 0 });
  const outcome = { text: "", chunks: 0 };
  try {
    const stream = await client.chat.completions.create({
      model: "tiny",
      messages: [{ role: "user", content: "a b c" }],
      max_tokens: 64,
      temperature: 0,
      stream: true,
      stream_options: { include_usage: true },
    });
    for await (const chunk of stream) {
      outcome.chunks++;
      outcome.text += chunk.choices[0]?.delta.content ?? "";
      outcome.tokens = chunk.usage?.completion_tokens ?? outcome.tokens;
    }
  } catch (error) {
    if (!(error instanceof OpenAI.APIError) || !error.status) throw error;
    Object.assign(outcome, { status: error.status, code: error.code });
  }
  console.log(JSON.stringify(outcome));
}

main(process.argv[2]);
