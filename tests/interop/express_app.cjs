// A payments API that knows nothing of idempotency: each request that reaches it is another row.
const express = require("express");

const app = express();
const ledger = [];

app.post(["/v1/payment_intents", "/v1/setup_intents"], express.urlencoded(), (request, response) => {
  const { amount, description } = request.body;
  const payment = { id: `pi_${ledger.length + 1}`, object: "payment_intent", amount: Number(amount), description };
  ledger.push(payment);
  setTimeout(() => response.json(payment), description.startsWith("slow") ? 1500 : 0);
});

app.get("/ledger", (_request, response) => response.json(ledger));

const server = app.listen(0, "127.0.0.1", () => console.log(String(server.address().port)));
