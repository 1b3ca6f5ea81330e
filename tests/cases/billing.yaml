openapi: 3.0.3
info: {title: Billing, version: "1"}
paths:
  /invoices:
    get:
      operationId: listInvoices
      summary: List invoices
      parameters:
        - {name: status, in: query, explode: false, schema: {type: array, items: {enum: [open, paid]}}}
        - &limit {name: limit, in: query, schema: {type: integer, minimum: 0, exclusiveMinimum: true}}
        - {name: connection, in: query, schema: {type: string}}
        - {name: X-Tenant, in: header, schema: {type: string}}
        - {name: X-User-Id, in: header, required: true, schema: {type: string}}
        - {name: Authorization, in: header, schema: {type: string}}
  /invoices/{id}/refunds:
    parameters:
      - $ref: "#/components/parameters/id"
    get:
      parameters: [*limit]
    post:
      operationId: refunds/create
      summary: Refund an invoice
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Refund"}
  /plans/{id}:
    parameters:
      - $ref: "#/components/parameters/id"
    put:
      operationId: plans/replace
      parameters:
        - {name: flat, in: query, schema: {type: object}}
        - {name: deep, in: query, style: deepObject, schema: {type: object}}
      requestBody: {content: {application/x-www-form-urlencoded: {schema: {type: object}}}}
    patch:
      operationId: plans/patch
      requestBody: {content: {application/merge-patch+json: {schema: {properties: {name: {pattern: '^[\w-.]+(?P<'}}}}}}
  /files:
    post:
      operationId: upload
      requestBody: {content: {multipart/form-data: {}}}
components:
  parameters:
    id: {name: id, in: path, required: true, schema: {type: string}}
  schemas:
    Id: {type: string, readOnly: true}
    Refund:
      type: object
      required: [id, cents]
      properties:
        id: {$ref: "#/components/schemas/Id"}
        cents: {type: integer}
        reason: {type: string, nullable: true}
        replaces: {$ref: "#/components/schemas/Refund"}
