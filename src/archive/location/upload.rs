//! Makes sure that the store drops the parts of an upload that fails or is cancelled.

use futures_util::future::BoxFuture;
use object_store::{MultipartUpload, PutPayload, PutResult, Result, UploadPart};

/// An upload that is aborted if it is dropped before it is complete. object_store's writer aborts
/// only when its last step fails, and not when its caller is cancelled.
#[derive(Debug)]
pub struct AbortOnDrop(Option<Box<dyn MultipartUpload>>);

impl AbortOnDrop {
    pub fn new(upload: Box<dyn MultipartUpload>) -> Self {
        Self(Some(upload))
    }

    fn unfinished(&mut self) -> &mut dyn MultipartUpload {
        self.0.as_deref_mut().expect("the writer ends with the upload")
    }
}

impl MultipartUpload for AbortOnDrop {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        self.unfinished().put_part(data)
    }

    fn complete<'s: 'f, 'f>(&'s mut self) -> BoxFuture<'f, Result<PutResult>> {
        Box::pin(async move { self.unfinished().complete().await.inspect(|_| self.0 = None) })
    }

    /// Leaves the request to `drop`, so that its failure cannot hide why the upload failed.
    fn abort<'s: 'f, 'f>(&'s mut self) -> BoxFuture<'f, Result<()>> {
        Box::pin(async { Ok(()) })
    }
}

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        if let Some(mut upload) = self.0.take() {
            tokio::spawn(async move { upload.abort().await });
        }
    }
}
