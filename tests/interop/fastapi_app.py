"""A payments API that knows nothing of idempotency: each request that reaches it is another row."""

import asyncio
import socket
from typing import Annotated

import uvicorn
from fastapi import FastAPI, Form

app = FastAPI()
ledger = []


@app.post("/v1/setup_intents")
@app.post("/v1/payment_intents", openapi_extra={"x-dt-idempotent": "required"})
async def pay(amount: Annotated[int, Form()], description: Annotated[str, Form()]):
    payment = {"id": f"pi_{len(ledger) + 1}", "object": "payment_intent", "amount": amount, "description": description}
    ledger.append(payment)
    if description.startswith("slow"):
        await asyncio.sleep(1.5)
    return payment


@app.get("/ledger")
async def rows():
    return ledger


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
