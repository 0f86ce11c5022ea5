import type { SchemaObject } from "@cfworker/json-schema";
import { autocompletion, type CompletionContext, closeBrackets } from "@codemirror/autocomplete";
import { defaultKeymap, history, historyKeymap } from "@codemirror/commands";
import { json } from "@codemirror/lang-json";
import { bracketMatching, HighlightStyle, syntaxHighlighting } from "@codemirror/language";
import { linter, lintGutter } from "@codemirror/lint";
import { Compartment, EditorState, Transaction } from "@codemirror/state";
import { EditorView, keymap, lineNumbers } from "@codemirror/view";
import { tags } from "@lezer/highlight";
import { useEffect, useEffectEvent, useRef } from "react";
import { flushSync } from "react-dom";
import { complete, diagnose } from "./schemaHelp";

const LOOK = [
  EditorView.theme({
    "&": { height: "100%", fontSize: "12.5px" },
    "&.cm-focused": { outline: "none" },
    ".cm-scroller": { fontFamily: "var(--mono)", lineHeight: "1.6" },
    ".cm-content": { caretColor: "var(--text)" },
    ".cm-gutters": {
      background: "var(--surface)",
      color: "var(--muted)",
      border: "none",
      paddingLeft: "12px",
    },
    ".cm-tooltip": { background: "var(--surface)", border: "1px solid var(--line)" },
  }),
  syntaxHighlighting(
    HighlightStyle.define([
      { tag: tags.propertyName, color: "var(--accent)" },
      { tag: [tags.number, tags.bool, tags.null], color: "var(--warn)" },
      { tag: [tags.separator, tags.bracket], color: "var(--muted)" },
    ]),
  ),
];

const settings = new Compartment();

type Props = {
  text: string;
  schema?: SchemaObject;
  readOnly: boolean;
  onChange: (text: string) => void;
  onSave: () => void;
};

export function Editor({ text, schema, readOnly, onChange, onSave }: Props) {
  const host = useRef<HTMLDivElement>(null);
  const view = useRef<EditorView>(null);
  const current = useEffectEvent(() => text);
  // At once, or an older `text` could come back and undo the keys typed since.
  const changed = useEffectEvent((next: string) => flushSync(() => onChange(next)));
  const save = useEffectEvent(() => {
    onSave();
    return true;
  });

  useEffect(() => {
    // In a shadow root CodeMirror adopts its styles. Elsewhere it adds a <style>, which the content
    // security policy forbids.
    const root = host.current?.shadowRoot ?? host.current?.attachShadow({ mode: "open" });
    const editor = new EditorView({
      root,
      parent: root,
      doc: current(),
      extensions: [
        LOOK,
        json(),
        lineNumbers(),
        lintGutter(),
        history(),
        bracketMatching(),
        closeBrackets(),
        settings.of([]),
        keymap.of([{ key: "Mod-s", run: () => save() }, ...defaultKeymap, ...historyKeymap]),
        EditorView.lineWrapping,
        EditorView.contentAttributes.of({ "aria-label": "Document" }),
        EditorView.updateListener.of(({ docChanged, state, transactions }) => {
          if (docChanged && !transactions[0]?.annotation(Transaction.remote))
            changed(state.doc.toString());
        }),
      ],
    });
    view.current = editor;
    return () => editor.destroy();
  }, []);

  // The schema may come late. A new editor would lose the cursor, the focus and the undo history.
  useEffect(() => {
    view.current?.dispatch({
      effects: settings.reconfigure([
        linter((own) => diagnose(schema, own), { delay: 300 }),
        autocompletion({ override: [(at: CompletionContext) => complete(schema ?? {}, at)] }),
        EditorState.readOnly.of(readOnly),
      ]),
    });
  }, [schema, readOnly]);

  useEffect(() => {
    const state = view.current?.state;
    if (!state || state.doc.eq(state.toText(text))) return;
    view.current?.dispatch({
      changes: { from: 0, to: state.doc.length, insert: text },
      annotations: Transaction.remote.of(true),
    });
  }, [text]);

  return <div className="editor" ref={host} />;
}
