//! Which Glance image a name stands for.

use super::{in_words, neighbours, region};
use crate::draft::Draft;
use steading_model::inventory::GlanceImage;
use steading_model::spec::Problem;
use steading_model::target::{Image, image::Source};

pub(crate) fn glance_name(image: &Image) -> Option<&String> {
    if let Some(Source::Glance(name)) = &image.source { Some(name) } else { None }
}

/// The image that `pinned` is while the cloud has it, and else the newest of the name. None unless it is in Glance.
pub(crate) fn choose(
    draft: &mut Draft<'_>,
    machine: &str,
    image: Option<&Image>,
    pinned: &str,
    host: &str,
) -> Result<Option<GlanceImage>, Problem> {
    let Some(name) = image.and_then(glance_name) else { return Ok(None) };
    let (site, problem) = (in_words(host), |message| Problem::new("machines", machine, "image", message));
    let Some(region) = region(draft, host) else {
        let alike = neighbours(draft, host).into_iter().filter(|other| other.image.as_ref() == image);
        let mut ids =
            [pinned].into_iter().chain(alike.filter_map(|other| Some(other.server.as_ref()?.image_id.as_str())));
        let id = ids.find(|id| !id.is_empty());
        let id = id.ok_or_else(|| problem(format!("{site} does not answer, so its image `{name}` is not known")))?;
        return Ok(Some(GlanceImage { id: id.into(), ..Default::default() }));
    };
    if let Some(exact) = region.images.iter().find(|found| found.id == pinned || found.id == *name) {
        return Ok(Some(exact.clone()));
    }
    let named: Vec<_> = region.images.iter().filter(|found| found.name == *name).collect();
    let newest = named.iter().max_by_key(|found| (found.created, &found.id)).ok_or_else(|| {
        problem(format!("{site} has no active image named `{name}`"))
            .help("`openstack image list` shows what it has; an image with a `source` is uploaded")
    })?;
    if named.len() > 1 {
        let (count, id) = (named.len(), &newest.id);
        draft.notice(format!("{site} has {count} images named {name}, and the newest is taken: {id}"));
    }
    Ok(Some((*newest).clone()))
}
