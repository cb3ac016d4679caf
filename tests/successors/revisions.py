"""Invented next revisions. Each is the latest pinned one, spelt again and edited."""

import re

from mcpmint_codegen import sources
from tests.codegen.project import NEXT
from tests.successors.spelling import schema_ts

LATEST = sources.pinned()[-1]
DATE_ONLY = schema_ts(LATEST).replace(LATEST.name, NEXT)
TOOL_RESULT = (
    "CallToolResult extends Result { content: Array<ContentBlock>; structuredContent?: unknown; isError?: boolean;"
)


def edited(edits, added="", text=DATE_ONLY):
    for old, new in edits.items():
        assert old in text, old
        text = text.replace(old, new)
    return text + added


def without(text, *names):
    """The declarations of these types go, and so does each use of one as the arm of a union."""
    for name in names:
        text = re.sub(rf"^.*export (type|interface) {name} .*\n", "", text, flags=re.M)
        text = re.sub(rf"\b{name} \| | \| {name}\b", "", text)
    return text


def tagged(*tags):
    """Each is a type, one of its fields, and a JSDoc tag for that field."""
    text = DATE_ONLY
    for name, key, tag in tags:
        field = rf"(export interface {name} .*?)(?:/\*\* ([^*]*) \*/ )?\b({key}\??:)"
        text, count = re.subn(field, lambda m: f"{m[1]}/** {m[2] or ''} {tag} */ {m[3]}", text, count=1)  # noqa: B023
        assert count, (name, key)
    return text


ADDITIONS = edited(
    {
        "type ClientRequest = ": "type ClientRequest = ListWidgetsRequest | NudgeRequest | ",
        "type ServerNotification = ": "type ServerNotification = WidgetListChangedNotification | ",
        "interface ServerCapabilities {": "interface ServerCapabilities { widgets?: { listChanged?: boolean };",
    },
    """
export const WIDGET_JAMMED = -32090;
/** A thing with teeth that turns. */
export interface Widget { name: string; toothCount?: number; /** @TJS-type number */ weight?: number }
export interface ListWidgetsRequest extends PaginatedRequest { method: "widgets/list" }
export interface ListWidgetsResult extends PaginatedResult, CacheableResult { widgets: Widget[] }
export interface WidgetListChangedNotification extends JSONRPCNotification {
  method: "notifications/widgets/list_changed";
  params?: NotificationParams;
}
// No capability is named after this one.
export interface NudgeRequest extends JSONRPCRequest { method: "gadgets/nudge"; params: RequestParams }
""",
)

TASKS_IN_CORE = edited(
    {
        "type ClientRequest = ": "type ClientRequest = GetTaskRequest | UpdateTaskRequest | CancelTaskRequest | ",
        "type ServerNotification = ": "type ServerNotification = TaskStatusNotification | ",
        "result: CallToolResult |": "result: CallToolResult | CreateTaskResult |",
        "interface ClientCapabilities {": "interface ClientCapabilities { tasks?: JSONObject;",
        "interface ServerCapabilities {": "interface ServerCapabilities { tasks?: JSONObject;",
        "interface SubscriptionFilter {": "interface SubscriptionFilter { taskIds?: string[];",
    },
    without(
        schema_ts(sources.committed("ext-tasks")),
        *("TaskSubscriptionNotifications", "TaskSubscriptionAcknowledgedNotifications", "TasksExtensionCapability"),
    ),
)

ETAGS = edited(
    {
        "{ cursor?: Cursor;": "{ cursor?: Cursor; ifNoneMatch?: string;",
        "{ nextCursor?: Cursor;": "{ nextCursor?: Cursor; etag?: string;",
        '"complete" | "input_required"': '"complete" | "input_required" | "not_modified"',
        **{
            f"result: List{kind}Result;": f"result: List{kind}Result | NotModifiedResult;"
            for kind in ("Tools", "Prompts", "Resources", "ResourceTemplates")
        },
    },
    'export interface NotModifiedResult extends CacheableResult { resultType: "not_modified"; etag: string }\n',
)

STRUCTURED_BLOCK = edited(
    {
        TOOL_RESULT: TOOL_RESULT.replace(" structuredContent?: unknown;", ""),
        "type ContentBlock = ": "type ContentBlock = StructuredContent | ",
    },
    'export interface StructuredContent { type: "structured"; data: unknown; _meta?: MetaObject }\n',
)

ERROR_OBJECT = edited(
    {TOOL_RESULT: TOOL_RESULT.replace("content:", "content?:").replace("isError?: boolean", "error?: ToolFailure")},
    "export interface ToolFailure { code: number; message: string; data?: unknown }\n",
)

SPLIT_RESULT = edited(
    {TOOL_RESULT: 'TextToolResult extends Result { kind: "text"; content: ContentBlock[]; isError?: boolean;'},
    """
export interface StructuredToolResult extends Result { kind: "structured"; structuredContent: unknown }
export type CallToolResult = TextToolResult | StructuredToolResult;
""",
)

REMOVALS = without(
    re.sub(
        r'/\*\* @deprecated \*/ (roots\?: \{ *\}|sampling\?: \{.*?\}|logging\?: \w+|"[\w./]+logLevel"\?: \w+);',
        "",
        DATE_ONLY,
    ),
    *("ListRootsRequest", "ListRootsRequestParams", "ListRootsResult", "Root"),
    *("CreateMessageRequest", "CreateMessageRequestParams", "CreateMessageResult", "SamplingMessage"),
    *(
        "SamplingMessageContentBlock",
        "ToolUseContent",
        "ToolResultContent",
        "ToolChoice",
        "ModelPreferences",
        "ModelHint",
    ),
    *("LoggingLevel", "LoggingMessageNotification", "LoggingMessageNotificationParams"),
)

BOUNDS = tagged(
    ("BaseMetadata", "name", "@maxLength 256"),
    ("Implementation", "version", "@maxLength 64"),
    ("Icon", "src", "@pattern ^(https?://|data:image/)"),
    ("Icons", "icons", "@maxItems 20"),
    ("CacheableResult", "ttlMs", "@maximum 86400000"),
    ("ProgressNotificationParams", "progress", "@minimum 0"),
    ("ProgressNotificationParams", "progressToken", "@maxLength 8192"),
    ("Resource", "size", "@minimum 0"),
    ("CreateMessageRequestParams", "maxTokens", "@minimum 1"),
)

MOVES = edited(
    {
        "nextCursor?: Cursor": "after?: Cursor",
        "/** @minimum 0 */ ttlMs: number;": "cache: { /** @minimum 0 */ ttlMs: number;",
        'cacheScope: "public" | "private"': "shared: boolean }",
        'interface TextContent { type: "text"; text:': 'interface TextContent { type: "text"; body:',
        "interface ElicitResult { action:": "interface ElicitResult { outcome:",
        "progress: number": "done: number",
        "Prompt extends BaseMetadata, Icons {": "Prompt extends BaseMetadata, Icons { audience: Role;",
    }
)
