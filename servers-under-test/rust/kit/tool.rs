//! Tools and their definitions.

use serde_json::{Map, Value, json};

use super::server::{Handler, handler};
use super::{Call, Reply};

pub struct Tool {
    pub definition: Value,
    handler: Handler,
}

impl Tool {
    /// A read-only tool that takes the given required properties.
    pub fn new<F>(name: &str, properties: Value, run: impl Fn(Call) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Reply> + Send + 'static,
    {
        let definition =
            json!({"name": name, "inputSchema": object(properties), "annotations": {"readOnlyHint": true}});
        Self { definition, handler: handler(run) }
    }

    pub fn input(mut self, schema: Value) -> Self {
        self.definition["inputSchema"] = schema;
        self
    }

    pub fn output(mut self, schema: Value) -> Self {
        self.definition["outputSchema"] = schema;
        self
    }

    pub fn writes(mut self, destructive: bool) -> Self {
        self.definition["annotations"] = json!({"readOnlyHint": false, "destructiveHint": destructive});
        self
    }

    pub fn open_world(mut self) -> Self {
        self.definition["annotations"]["openWorldHint"] = true.into();
        self
    }

    pub fn unannotated(mut self) -> Self {
        remove(&mut self.definition, "annotations");
        self
    }

    /// The definition without the fields that `revision` does not have.
    pub(super) fn listed(&self, revision: &str) -> Value {
        let mut definition = self.definition.clone();
        if revision < "2025-06-18" {
            remove(&mut definition, "outputSchema");
        }
        if revision < "2025-03-26" {
            remove(&mut definition, "annotations");
        }
        definition
    }

    pub(super) async fn run(&self, call: &Call) -> Reply {
        let mut required = self.definition["inputSchema"]["required"].as_array().into_iter().flatten();
        if let Some(name) = required.find(|name| call.params["arguments"][name.as_str().unwrap_or_default()].is_null())
        {
            return Reply::Error(-32602, format!("Missing argument {name}"));
        }
        let mut reply = (self.handler)(call.clone()).await;
        if let Reply::Result(result) = &mut reply
            && call.revision() < "2025-06-18"
        {
            remove(result, "structuredContent");
        }
        reply
    }
}

/// The schema of an object that needs all these properties. A plain string stands for a type.
pub fn object(properties: Value) -> Value {
    let expand = |schema: &Value| if schema.is_string() { json!({"type": schema}) } else { schema.clone() };
    let properties: Map<_, _> =
        properties.as_object().into_iter().flatten().map(|(name, schema)| (name.clone(), expand(schema))).collect();
    json!({"type": "object", "required": properties.keys().collect::<Vec<_>>(), "properties": properties})
}

fn remove(value: &mut Value, key: &str) {
    if let Some(object) = value.as_object_mut() {
        object.remove(key);
    }
}
