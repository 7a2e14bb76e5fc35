# The cases of both SDKs. Each suite only drives its client; harness/ plays the server and judges. Times are in
# seconds, on a clock that skips the backoffs.
#
# An answer is a status, a problem's code, `drop` (no answer), `cut` (half of the body), `silent` (never answers),
# or a mapping of `status`, `problem`, `headers`, `body` and `times`. The last answer repeats.

# Every call is also checked for this: all tries carry the same key and bytes, the result or error shows that key,
# a fresh key is a UUIDv7 never seen before, and the hook heard of each retry.
calls:
  - name: a call after one with the caller's key gets a fresh key
    steps:
      - { headers: { idempotency-key: order-18 }, answers: [503, 201], expect: { tries: 2, key: order-18, status: 201 } }
      - { answers: [201], expect: { tries: 1, key: fresh, status: 201 } }
      - { answers: [201], expect: { tries: 1, key: fresh, status: 201 } }
  - name: in flight, 503 and 201 see one key and the same bytes
    steps:
      - { answers: [idempotency_in_flight, 503, 201], expect: { tries: 3, key: fresh, status: 201, replayed: false } }
  - name: a stream that can be read once is sent whole both times
    steps:
      - { body: stream, answers: [503, 204], expect: { tries: 2, key: fresh, status: 204 } }
  - name: a 504, then in flight for a whole lease, then 201
    steps:
      - answers: [504, { problem: idempotency_in_flight, times: 60 }, 201]
        expect: { tries: 62, key: fresh, status: 201, waited: [120, 140] }
  - name: cancelling ends a backoff at once
    steps:
      - cancel_after: 0.1
        answers: [{ status: 429, headers: { retry-after: "3" } }]
        expect: { tries: 1, key: fresh, error: cancelled, slept_through: false }
  - name: every kind of body is repeated byte for byte
    steps:
      - { body: bytes, answers: [drop, 201], expect: { tries: 2, key: fresh, status: 201 } }
      - { body: form, answers: [drop, 201], expect: { tries: 2, key: fresh, status: 201 } }
      - { body: multipart, answers: [drop, 201], expect: { tries: 2, key: fresh, status: 201 } }
      - { method: DELETE, body: none, answers: [drop, 204], expect: { tries: 2, key: fresh, status: 204 } }
  - name: every transient status is retried, with a growing backoff
    steps:
      - method: PATCH
        answers: [408, 425, 429, 500, 502, 504, 200]
        expect:
          { tries: 7, key: fresh, status: 200, waits: [[0.125, 0.25], [0.25, 0.5], [0.5, 1], [1, 2], [2, 4], [4, 8]] }
  - name: the last response is handed back
    retry: { retries: 2 }
    steps:
      - { answers: [{ status: 503, body: later }], expect: { tries: 3, key: fresh, status: 503, body: later, problem: null } }
  - name: the last network error shows the key
    steps:
      - { answers: [drop], expect: { tries: 7, key: fresh, error: network } }
  - name: a response that breaks off is fetched again
    steps:
      - answers: [cut, { status: 201, body: whole, headers: { idempotency-replayed: "true" } }]
        expect: { tries: 2, key: fresh, status: 201, body: whole, replayed: true }
      - { answers: [cut_chunked, { status: 201, body: whole }], expect: { tries: 2, key: fresh, status: 201, body: whole } }
  - name: a large or compressed response arrives whole
    steps:
      - { answers: [large_chunked], expect: { tries: 1, key: fresh, status: 200, length: 1000000 } }
      - { answers: [gzip], expect: { tries: 1, key: fresh, status: 200, body: unzipped } }
  - name: an event stream is handed over while it is still open
    steps:
      - { first_chunk_only: true, answers: [events], expect: { tries: 1, key: fresh, status: 200, body: "data: 1\n\n" } }
  - name: the application's own refusals are not retried
    steps:
      - answers: [{ status: 409, headers: { retry-after: "1" }, body: '{"code":"idempotency_in_flight"}' }]
        expect: { tries: 1, key: fresh, status: 409, problem: null }
      - { answers: [400], expect: { tries: 1, key: fresh, status: 400, problem: null } }
      - { answers: [401], expect: { tries: 1, key: fresh, status: 401, problem: null } }
  - name: a replayed 500 is final
    steps:
      - answers: [{ status: 500, headers: { idempotent-replayed: "true" } }]
        expect: { tries: 1, key: fresh, status: 500, replayed: true }
  - name: an expired key is an error, and is not swapped
    steps:
      - headers: { Idempotency-Key: old }
        answers: [idempotency_key_expired, 201]
        expect: { tries: 1, key: old, status: 409, problem: [KeyExpiredError, idempotency_key_expired, false, []] }
  - name: problems become typed errors
    steps:
      - answers: [idempotency_key_reused]
        expect: { tries: 1, key: fresh, status: 422, problem: [KeyReusedError, idempotency_key_reused, false, [body]] }
      - answers: [idempotency_outcome_unknown]
        expect: { tries: 1, key: fresh, status: 409, problem: [OutcomeUnknownError, idempotency_outcome_unknown, false, []] }
      - answers: [{ status: 400, headers: { idempotency-error: a_later_code }, body: "<html>" }]
        expect: { tries: 1, key: fresh, status: 400, problem: [IdempotencyError, a_later_code, false, []] }
  - name: in-flight waits end at the deadline, not at a count
    retry: { retries: 0 }
    steps:
      - answers: [idempotency_in_flight]
        expect: { key: fresh, status: 409, waited: [120, 153], problem: [InFlightError, idempotency_in_flight, true, []] }
  - name: time spent before the first 409 doesn't shorten the in-flight wait
    steps:
      - answers: [{ status: 503, headers: { retry-after: "140" } }, { problem: idempotency_in_flight, times: 60 }, 201]
        expect: { tries: 62, key: fresh, status: 201 }
  - name: Retry-After is obeyed, as seconds or a date
    steps:
      - answers:
          - { status: 429, headers: { retry-after: "30" } }
          - { status: 503, headers: { date: "Sun, 06 Nov 1994 08:49:37 GMT", retry-after: "Sun, 06 Nov 1994 08:49:57 GMT" } }
          - { status: 503, headers: { retry-after: soon } }
          - { status: 503, headers: { retry-after: "-5" } }
          - 201
        expect: { tries: 5, key: fresh, status: 201, waits: [[30, 30.25], [20, 20.25], [0.5, 1], [1, 2]] }
  - name: a Retry-After past the deadline ends the call
    steps:
      - { answers: [{ status: 429, headers: { retry-after: "3600" } }], expect: { tries: 1, key: fresh, status: 429 } }
  - name: a read is retried, without a key
    steps:
      - { method: GET, body: none, answers: [drop, 503, 200], expect: { tries: 3, key: null, status: 200 } }
  - name: a write without a key is never retried
    routes: [POST /payments]
    steps:
      - { path: /notes, answers: [503, 201], expect: { tries: 1, key: null, status: 503 } }
      - { path: /notes, body: stream, answers: [drop, 201], expect: { tries: 1, key: null, error: network } }
      - { headers: { idempotency-key: "" }, answers: [503, 201], expect: { tries: 1, key: "", status: 503 } }
  - name: the caller's key makes any write safe to retry
    routes: []
    steps:
      - { headers: { idempotency-key: mine }, answers: [503, 201], expect: { tries: 2, key: mine, status: 201 } }
  - name: the caller's key wins under either name
    steps:
      - { headers: { x-idempotency-key: mine }, answers: [503, 201], expect: { tries: 2, key: mine, status: 201 } }
  - name: a redirect keeps the key
    steps:
      - answers: [{ status: 307, headers: { location: /payments } }, 201]
        expect: { tries: 2, retries: 0, key: fresh, status: 201 }

# A request, and the header that gets its key.
routes:
  - name: with no routes, every write
    requests: { POST /a: &key idempotency-key, PUT /a: *key, PATCH /a: *key, DELETE /a: *key, GET /a: null, HEAD /a: null, OPTIONS /a: null }
  - name: a list
    routes: [POST /payments, "  put   /accounts/{id} ", "POST /files/{name}.json", "POST /jobs/{id}:cancel", POST /café]
    requests:
      POST /payments?dry=1: *key
      POST /payments/: *key
      POST //payments: *key
      POST /x/../payments: *key
      POST /p%61yments: *key
      POST /caf%C3%A9: *key
      POST /payments/1: null
      POST /100%: null
      PUT /payments: null
      PUT /accounts/a%2Fb: *key
      PUT /accounts/a/b: null
      PUT /accounts: null
      POST /files/a.json: *key
      POST /files/a-json: null
      POST /jobs/7:cancel: *key
  - name: marks and declared headers
    openapi: &document |
      openapi: 3.1.0
      servers:
        - url: https://{host}/{version}/
          variables: { host: { default: api.example }, version: { default: v1, enum: [v1, beta] } }
        - url: /sandbox
      x-shared: &marked { x-dt-idempotent: required }
      paths:
        x-note: not a path
        /payments: { post: *marked, get: *marked, delete: {} }
        /payments/{id}: { post: { <<: *marked, summary: merged } }
        /payments/search: { post: {} }
        /whole-path: { X-DT-Idempotent: required, post: {} }
        /action#refund: { post: *marked }
        /optional: { put: { x-dt-idempotent: optional } }
        /header: { post: { parameters: [{ in: header, name: IDEMPOTENCY-KEY }] } }
        /query: { post: { parameters: [{ in: query, name: Idempotency-Key }] } }
        /alias: { parameters: [{ $ref: "#/components/parameters/a~1b" }], patch: {} }
        /by-ref: { $ref: "#/paths/~1payments~1%7Bid%7D" }
        /elsewhere: { post: { <<: *marked, servers: [{ url: "https://other.example/v2" }] } }
      components:
        parameters:
          a/b: { $ref: "#/components/parameters/Key" }
          Key: { in: header, name: x-idempotency-key, required: true }
        schemas:
          Odd:
            example: 0000-00-00
            default: =
          Tree: { properties: { parent: { $ref: "#/components/schemas/Tree" } } }
    requests:
      POST /v1/payments: *key
      POST /sandbox/payments: *key
      POST /beta/payments: *key
      POST /v1/whole-path: *key
      POST /v1/action: *key
      POST /payments: null
      GET /v1/payments: null
      DELETE /v1/payments: null
      POST /v1/payments/7: *key
      POST /v1/payments/search: null
      PUT /v1/optional: *key
      POST /v1/header: *key
      POST /v1/query: null
      PATCH /v1/alias: x-idempotency-key
      POST /v1/by-ref: *key
      POST /v2/elsewhere: *key
      POST /v1/elsewhere: null
  - name: another prefix
    openapi: *document
    prefix: /api/
    requests: { POST /api/payments: *key, POST /v1/payments: null }
  - name: no prefix
    openapi: *document
    prefix: ""
    requests: { POST /payments: *key, POST /v1/payments: null }
  - name: JSON with a BOM, tabs and CRLF
    openapi: "\uFEFF{\r\n\t\"openapi\": \"3.0.3\",\r\n\t\"paths\": {\"/a\": {\"post\": {\"x-dt-idempotent\": \"required\"}}}}\r\n"
    requests: { POST /a: *key, POST /b: null }
  - name: YAML with a BOM and CRLF
    openapi: "\uFEFFopenapi: 3.0\r\npaths:\r\n  /a:\r\n    post:\r\n      x-dt-idempotent: required\r\n"
    requests: { POST /a: *key, POST /b: null }

# Routes that are refused, and what the message must say.
bad_routes:
  - { routes: [/payments], message: "/payments. must be POST, PUT, PATCH or DELETE" }
  - { routes: [GET /payments], message: "GET /payments. must be POST" }
  - { routes: POST /payments, message: must be a list }
  - { openapi: openapi.yaml, message: not an OpenAPI 3 document }
  - { openapi: "swagger: '2.0'", message: not an OpenAPI 3 document }
  - { openapi: "openapi: 3.1.0\npaths: [\n  a: b: c", message: "can't be parsed[^$]*line 3" }
  - { openapi: "openapi: 3.1.0\npaths: { /a: { post: 7 } }", message: "POST /a: expected an object" }
  - openapi: "openapi: 3.1.0\npaths: { /a: { post: { x-dt-idempotent: true } } }"
    message: "POST /a: x-dt-idempotent must be required or optional"
  - openapi: "openapi: 3.1.0\npaths: { /a: { post: { parameters: [{ $ref: '#/nowhere' }] } } }"
    message: "POST /a: .ref #/nowhere points to nothing"
  - openapi: "openapi: 3.1.0\npaths: { /a: { $ref: '#/paths/~1b' }, /b: { $ref: '#/paths/~1a' } }"
    message: leads back to itself
  - { openapi: "openapi: 3.1.0\npaths: { /a: { $ref: a.yaml } }", message: outside the document }

# Real documents, in ../shared/openapi beside the repository.
documents:
  - { file: adyen-checkout-v71.json, keyed: 22, prefix: /v71/ }
  - { file: agentic-checkout.yaml, keyed: 4, prefix: /checkout_sessions }

# The JSON texts of one row are one request to `once`. `canonical` is what its fingerprint is the SHA-256 of.
fingerprints:
  - { same: ['{"a":1,"b":{"c":[true,null],"d":"x"}}', '{"b":{"d":"x","c":[true,null]},"a":1.0}'], canonical: '{"a":1e+0,"b":{"c":[true,null],"d":"x"}}' }
  - { same: ["150000", "150000.0", "15e4"], canonical: "1.5e+5" }
  - { same: ['"150000"'], canonical: '"150000"' }
  - { same: ["[0,0.1,1e-7,1e21,-12.5]", "[-0.0,0.10,0.0000001,1000000000000000000000,-125e-1]"], canonical: "[0e+0,1e-1,1e-7,1e+21,-1.25e+1]" }
  - { same: ['{"9":0,"10":0,"__proto__":0}'], canonical: '{"10":0e+0,"9":0e+0,"__proto__":0e+0}' }
  - { same: ['{"\uff5e":"\u00e9\n\u0001","\ud83d\ude00":"\ud800"}'], canonical: '{"😀":"\ud800","～":"é\n\u0001"}' }

# `once` against three scripted nodes. `sent` lists each command with the node that got it, leaving out renewals.
# All claims of a call must name one holder, and the result or error must show the key.
once:
  - name: the work runs, and its result is stored
    expect: { sent: [claim 0, complete 0], runs: 1, value: &paid { paid: "€5" }, replayed: false, stored: true, body: '{"paid":"€5"}' }
  - name: settings travel with the claim
    options: { lease: 30, retention: 3600, on_unknown: hold }
    expect: { claim: { lease_ms: 30000, retention_ms: 3600000, on_unknown: hold }, runs: 1, stored: true }
  - name: a duplicate gets the first result
    answers: { claim: [{ replay: '{"paid":"€5"}' }] }
    expect: { sent: [claim 0], runs: 0, value: *paid, replayed: true, stored: true }
  - name: a claim moves on to the next node, and stays with the one that answers
    answers: { claim: [drop, idempotency_store_unavailable, grant] }
    expect: { sent: [claim 0, claim 1, claim 2, complete 2], runs: 1, stored: true }
  - name: a silent node is left after the timeout
    store: { timeout: 1 }
    answers: { claim: [silent, grant] }
    expect: { runs: 1, stored: true }
  - name: without a quorum nothing runs
    answers: { claim: [idempotency_store_unavailable] }
    expect: { runs: 0, error: StoreUnavailableError }
  - name: a duplicate waits for the first run
    answers: { claim: [{ problem: idempotency_in_flight, times: 9 }, { replay: "7" }] }
    expect: { claim: { wait_ms: 5000 }, runs: 0, value: 7, replayed: true }
  - name: a duplicate stops waiting at its deadline
    options: { deadline: 1 }
    answers: { claim: [idempotency_in_flight] }
    expect: { runs: 0, error: InFlightError }
  - name: a reused key is refused
    answers: { claim: [idempotency_key_reused] }
    expect: { sent: [claim 0], runs: 0, error: KeyReusedError }
  - name: an expired key is refused
    answers: { claim: [idempotency_key_expired] }
    expect: { sent: [claim 0], runs: 0, error: KeyExpiredError }
  - name: a full store is not asked again
    answers: { claim: [idempotency_store_full] }
    expect: { sent: [claim 0], runs: 0, error: IdempotencyError }
  - name: a port that is not a node's is named
    answers: { claim: [{ status: 404, body: "<html>" }] }
    expect: { sent: [claim 0], runs: 0, error: IdempotencyError }
  - name: a grant that may be old is renewed before the work starts
    answers: { claim: [{ status: 503, times: 30 }, { grant: 3 }], renew: [idempotency_claim_lost] }
    expect: { runs: 0, error: ClaimLostError }
  - name: an error releases the key
    work: fails
    answers: { release: [drop, 200] }
    expect: { sent: [claim 0, release 0, release 1], runs: 1, error: own }
  - name: a failed release doesn't hide the work's error
    work: fails
    answers: { release: [idempotency_claim_lost] }
    expect: { sent: [claim 0, release 0], runs: 1, error: own }
  - name: cancelled work leaves the outcome unknown
    work: is_cancelled
    expect: { sent: [claim 0], runs: 1, error: cancelled }
  - name: work that timed out leaves the outcome unknown
    work: times_out
    expect: { sent: [claim 0], runs: 1, error: TimeoutError }
  - name: work can say that its outcome is unknown
    work: cannot_tell
    expect: { sent: [claim 0], runs: 1, error: OutcomeUnknownError }
  - name: a result that is not JSON finishes the key all the same
    work: returns_a_set
    expect: { sent: [claim 0, complete 0], runs: 1, error: ResultNotStoredError, body: "", has_value: true }
  - name: a result that is too large finishes the key all the same
    work: returns_too_much
    expect: { sent: [claim 0, complete 0], runs: 1, error: ResultNotStoredError, body: "", has_value: true }
  - name: a duplicate of a result that could not be stored doesn't run
    answers: { claim: [{ replay: "1", marker: true }] }
    expect: { runs: 0, error: ResultNotStoredError }
  - name: a duplicate of a result that a full store dropped doesn't run
    answers: { claim: [{ replay: "1", body_omitted: true }] }
    expect: { runs: 0, error: ResultNotStoredError }
  - name: a result is offered to node after node
    answers: { complete: [drop, 503, cut, idempotency_store_unavailable, 200] }
    expect: { sent: [claim 0, complete 0, complete 1, complete 2, complete 0, complete 1], runs: 1, stored: true }
  - name: a result that no node takes is still returned
    answers: { complete: [idempotency_store_unavailable] }
    expect: { runs: 1, value: *paid, stored: false, waited: [90, 125] }
  - name: a replaced holder is told, and keeps its value
    answers: { complete: [idempotency_claim_lost] }
    expect: { sent: [claim 0, complete 0], runs: 1, error: ClaimLostError, has_value: true }
  - name: renewal goes on past a failed node, until the claim is lost
    work: outlives_its_claim
    answers: { claim: [{ grant: 3 }], renew: [200, drop, idempotency_claim_lost], complete: [idempotency_claim_lost] }
    expect: { runs: 1, error: ClaimLostError, renewed_on: [0, 1] }
