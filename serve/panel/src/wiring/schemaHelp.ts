// Completion and checking from a JSON Schema, without the `eval` that the usual validators need.
import { type Schema, type SchemaObject, Validator } from "@cfworker/json-schema";
import type { CompletionContext } from "@codemirror/autocomplete";
import { jsonParseLinter } from "@codemirror/lang-json";
import { ensureSyntaxTree, syntaxTree } from "@codemirror/language";
import type { Diagnostic } from "@codemirror/lint";
import type { EditorState } from "@codemirror/state";
import type { EditorView } from "@codemirror/view";

type Node = ReturnType<typeof syntaxTree>["topNode"];

const VALUES = ["Object", "Array", "String", "Number", "True", "False", "Null"];
// These only say that something within them failed, or that one alternative of several did.
const VAGUE = ["properties", "additionalProperties", "items", "$ref", "anyOf", "oneOf", "allOf"];

/** The editor parses for only a few milliseconds a key, which a busy machine can use up. */
const wholeTree = (state: EditorState) =>
  ensureSyntaxTree(state, state.doc.length, 1000) ?? syntaxTree(state);

function nameOf(state: EditorState, property: Node) {
  const name = property.getChild("PropertyName");
  return name ? state.sliceDoc(name.from + 1, name.to - 1) : "";
}

function alternatives(root: SchemaObject, schema: Schema | undefined): SchemaObject[] {
  if (typeof schema !== "object") return [];
  if (schema.$ref) return alternatives(root, root.$defs?.[schema.$ref.split("/").at(-1) ?? ""]);
  return (schema.anyOf ?? schema.oneOf)?.flatMap((one) => alternatives(root, one)) ?? [schema];
}

/** The schemas that the value at a node may follow. */
function schemasAt(root: SchemaObject, state: EditorState, node: Node): SchemaObject[] {
  const parent = node.parent;
  if (!parent) return alternatives(root, root);
  const outer = schemasAt(root, state, parent);
  if (parent.name === "Array")
    return outer.flatMap((one) => alternatives(root, one.items as Schema));
  if (parent.name !== "Property") return outer;
  const name = nameOf(state, parent);
  return outer.flatMap((one) =>
    alternatives(root, one.properties?.[name] ?? one.additionalProperties),
  );
}

export function complete(root: SchemaObject, { state, pos }: CompletionContext) {
  const node = wholeTree(state).resolveInner(pos, -1);
  const place = { from: node.from + 1, validFor: /^[\w$-]*$/ };
  if (node.name === "String") {
    const allowed = schemasAt(root, state, node).flatMap((one) => one.enum ?? []);
    return { ...place, options: allowed.map((value) => ({ label: String(value) })) };
  }
  const object = node.parent?.parent;
  if (node.name !== "PropertyName" || !object) return null;
  const taken = object.getChildren("Property").map((one) => nameOf(state, one));
  const options = schemasAt(root, state, object)
    .flatMap((one) => Object.entries(one.properties ?? {}) as [string, SchemaObject][])
    .filter(([label]) => !taken.includes(label))
    .map(([label, one]) => ({ label, detail: String(one.type ?? ""), info: one.description }));
  return { ...place, options };
}

function locate(state: EditorState, pointer: string) {
  let value = wholeTree(state).topNode.firstChild;
  let mark = value?.firstChild;
  for (const part of pointer.split("/").slice(1)) {
    const name = decodeURI(part).replaceAll("~1", "/").replaceAll("~0", "~");
    const property = value?.getChildren("Property").find((one) => nameOf(state, one) === name);
    const items = VALUES.flatMap((type) => value?.getChildren(type) ?? []).sort(
      (a, b) => a.from - b.from,
    );
    value = property ? property.lastChild : (items[Number(name)] ?? null);
    mark = property?.firstChild ?? value?.firstChild ?? value;
  }
  return { from: mark?.from ?? 0, to: mark?.to ?? 0 };
}

export function diagnose(root: SchemaObject | undefined, view: EditorView): Diagnostic[] {
  const malformed = jsonParseLinter()(view);
  const document = malformed.length ? null : JSON.parse(view.state.doc.toString());
  if (!root || !document) return malformed;
  // It tells an editor on disk where the schema is, and is no part of the artifact.
  delete document.$schema;
  const { errors } = new Validator(root, { shortCircuit: false }).validate(document);
  const places = Map.groupBy(
    errors.filter((one) => !VAGUE.includes(one.keyword)),
    (one) => one.instanceLocation,
  );
  return [...places]
    .filter(([pointer]) => ![...places.keys()].some((other) => other.startsWith(`${pointer}/`)))
    .map(([pointer, [first]]) => ({
      ...locate(view.state, pointer),
      severity: "error",
      message: first?.keyword === "false" ? "There is no such field." : (first?.error ?? ""),
    }));
}
