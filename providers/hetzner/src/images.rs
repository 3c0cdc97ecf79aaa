//! Finds the image that an ID, a name or a label selector means.

use jiff::Timestamp;

use crate::api::wire::Image;
use crate::api::{Api, ApiError};
use crate::settings::{Architecture, Reference};

pub type ImageKey = (Reference, Architecture);

/// The image, or what is wrong with the reference.
pub async fn find_image(api: &Api, (reference, architecture): &ImageKey) -> Result<Result<Image, String>, ApiError> {
    let is_retired = |image: &Image| {
        image.deprecation.as_ref().and_then(|notice| notice.unavailable_after).is_some_and(|end| end < Timestamp::now())
    };
    let problem = match search(api, reference, *architecture).await? {
        None => "matches no ID, name or snapshot label in the project".to_owned(),
        Some(image) if image.architecture != architecture.in_api() => format!("is built for {}", image.architecture),
        Some(image) if image.status != "available" => format!("is {}", image.status),
        Some(image) if is_retired(&image) => "is retired".to_owned(),
        Some(image) => return Ok(Ok(image)),
    };
    let settings = "imagesForArch, HCLOUD_IMAGE or images";
    Ok(Err(format!("the image {reference} for {architecture} {problem}: correct {settings}")))
}

async fn search(api: &Api, reference: &Reference, architecture: Architecture) -> Result<Option<Image>, ApiError> {
    if let Some(id) = reference.id()
        && let Some(image) = api.by_id(id).await?
    {
        return Ok(Some(image));
    }
    let text = reference.as_str();
    let could_be_a_name = !text.contains(['=', '!', '(', ',']);
    if could_be_a_name
        && let Some(image) = newest(api, architecture, &[("name", text), ("include_deprecated", "true")]).await?
    {
        return Ok(Some(image));
    }
    match newest(api, architecture, &[("label_selector", text), ("type", "snapshot"), ("status", "available")]).await {
        // A mistyped name need not be a valid selector.
        Err(error) if error.code == "invalid_input" => Ok(None),
        found => found,
    }
}

async fn newest(api: &Api, architecture: Architecture, filters: &[(&str, &str)]) -> Result<Option<Image>, ApiError> {
    let common = [("architecture", architecture.in_api()), ("sort", "created:desc")];
    let query: Vec<_> = filters.iter().chain(&common).map(|(key, value)| (*key, (*value).to_owned())).collect();
    let (images, _) = api.page::<Image>("images", &query, 1).await?;
    Ok(images.into_iter().max_by_key(|image| (image.created, image.id)))
}
