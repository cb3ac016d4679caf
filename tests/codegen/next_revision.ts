// An invented revision for tests: a small stateless core, plus widgets.

export const LATEST_PROTOCOL_VERSION = "2099-01-01";
export const JSONRPC_VERSION = "2.0";

export const PARSE_ERROR = -32700;
export const INVALID_REQUEST = -32600;
export const METHOD_NOT_FOUND = -32601;
export const INVALID_PARAMS = -32602;
export const INTERNAL_ERROR = -32603;
export const HEADER_MISMATCH = -32020;
export const MISSING_REQUIRED_CLIENT_CAPABILITY = -32021;
export const UNSUPPORTED_PROTOCOL_VERSION = -32022;
export const WIDGET_JAMMED = -32090;

export type RequestId = string | number;
export type ProgressToken = string | number;
export type MetaObject = Record<string, unknown>;

export interface JSONRPCRequest { jsonrpc: typeof JSONRPC_VERSION; id: RequestId; method: string; params?: object }
export interface JSONRPCNotification { jsonrpc: typeof JSONRPC_VERSION; method: string; params?: object }
export interface JSONRPCResultResponse { jsonrpc: typeof JSONRPC_VERSION; id: RequestId; result: Result }
export interface JSONRPCErrorResponse { jsonrpc: typeof JSONRPC_VERSION; id?: RequestId; error: Error }
export interface Error { code: number; message: string; data?: unknown }

export interface Implementation { name: string; version: string }
export interface ClientCapabilities { extensions?: Record<string, object> }
export interface ServerCapabilities { tools?: { listChanged?: boolean }; widgets?: { listChanged?: boolean } }

export interface RequestMetaObject extends MetaObject {
  "io.modelcontextprotocol/protocolVersion": string;
  "io.modelcontextprotocol/clientCapabilities": ClientCapabilities;
  "io.modelcontextprotocol/clientInfo"?: Implementation;
  progressToken?: ProgressToken;
}
export interface ResultMetaObject extends MetaObject { "io.modelcontextprotocol/serverInfo"?: Implementation }

export interface RequestParams { _meta: RequestMetaObject }
export interface PaginatedRequestParams extends RequestParams { cursor?: string }
export interface NotificationParams { _meta?: MetaObject }
export interface Result { _meta?: ResultMetaObject; resultType: string; [key: string]: unknown }
export interface PaginatedResult extends Result { nextCursor?: string }
export interface CacheableResult extends Result { ttlMs: number; cacheScope: "public" | "private" }
export type EmptyResult = Result;

export interface DiscoverRequest extends JSONRPCRequest { method: "server/discover"; params: RequestParams }
export interface DiscoverResult extends CacheableResult {
  supportedVersions: string[];
  capabilities: ServerCapabilities;
}

export interface CancelledNotification extends JSONRPCNotification {
  method: "notifications/cancelled";
  params: { requestId: RequestId };
}

export interface Tool { name: string; inputSchema: { type: "object"; [key: string]: unknown } }
export interface TextContent { type: "text"; text: string }
export interface ListToolsRequest extends JSONRPCRequest { method: "tools/list"; params: PaginatedRequestParams }
export interface ListToolsResult extends PaginatedResult, CacheableResult { tools: Tool[] }
export interface CallToolRequest extends JSONRPCRequest {
  method: "tools/call";
  params: { name: string; arguments?: Record<string, unknown> };
}
export interface CallToolResult extends Result { content: TextContent[]; structuredContent?: unknown; isError?: boolean }

/** A thing with teeth that turns. */
export interface Widget {
  name: string;
  toothCount?: number;
  /** @TJS-type number */
  weight?: number;
}
export interface ListWidgetsRequest extends JSONRPCRequest { method: "widgets/list"; params: PaginatedRequestParams }
export interface ListWidgetsResult extends PaginatedResult, CacheableResult { widgets: Widget[] }
export interface WidgetListChangedNotification extends JSONRPCNotification {
  method: "notifications/widgets/list_changed";
  params?: NotificationParams;
}

// No capability is named after this one.
export interface NudgeRequest extends JSONRPCRequest { method: "gadgets/nudge"; params: RequestParams }

export type ClientRequest = DiscoverRequest | ListToolsRequest | CallToolRequest | ListWidgetsRequest | NudgeRequest;
export type ClientNotification = CancelledNotification;
export type ServerNotification = WidgetListChangedNotification;
