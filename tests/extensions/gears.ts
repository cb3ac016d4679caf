import type { JSONRPCNotification, JSONRPCRequest, Result } from "./spec.types.js";

export const EXTENSION_ID = "com.example/gears";

export interface ShiftRequest extends JSONRPCRequest {
  method: "gears/shift";
  params: { targetGear: number };
}

export interface ShiftResult extends Result {
  engaged: boolean;
}

export interface SlippedNotification extends JSONRPCNotification {
  method: "notifications/gears/slipped";
  params: { fromGear: number };
}
