//! Anti-affinity groups. Nova can change nothing about one, not even its name.

use crate::mark::{self, owned};
use crate::resources::ServerGroup;
use crate::{OpenStack, Result};
use serde_json::json;
use steading_model::target::Object;

const POLICY: &str = "anti-affinity";
/// The microversion that has one `policy` for a list of `policies`.
const SINGLE_POLICY: u32 = 64;

impl OpenStack {
    pub(crate) async fn ensure_server_group(&self, object: &Object) -> Result<()> {
        if !owned(&self.api.list::<ServerGroup>(&[]).await?, &object.id).is_empty() {
            return Ok(());
        }
        let mut fields = json!({"name": format!("{} {}", object.platform_name, mark::text(&object.id, ""))});
        if self.api.microversion().await? >= SINGLE_POLICY {
            fields["policy"] = json!(POLICY);
        } else {
            fields["policies"] = json!([POLICY]);
        }
        self.api.create::<ServerGroup>(fields).await?;
        Ok(())
    }

    pub(crate) async fn remove_server_group(&self, object: &Object) -> Result<()> {
        for group in owned(&self.api.list::<ServerGroup>(&[]).await?, &object.id) {
            self.api.delete::<ServerGroup>(&group.id).await?;
        }
        Ok(())
    }
}
