//! An identity provider's key, which signs JWTs.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use serde_json::{Value, json};

pub struct Issuer {
    pub public_pem: String,
    key: EcdsaKeyPair,
}

impl Issuer {
    pub fn generate() -> Self {
        let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let key =
            EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &pair.serialize_der(), &SystemRandom::new());
        Self { public_pem: pair.public_key_pem(), key: key.unwrap() }
    }

    pub fn jwks(&self) -> Value {
        let (x, y) = self.key.public_key().as_ref()[1..].split_at(32);
        json!({"keys": [{"kty": "EC", "crv": "P-256", "x": URL_SAFE_NO_PAD.encode(x), "y": URL_SAFE_NO_PAD.encode(y)}]})
    }

    /// It lasts an hour, unless the claims say otherwise.
    pub fn sign(&self, mut claims: Value) -> String {
        claims.as_object_mut().unwrap().entry("exp").or_insert((chrono::Utc::now().timestamp() + 3600).into());
        let message = [json!({"alg": "ES256"}), claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        format!(
            "{message}.{}",
            URL_SAFE_NO_PAD.encode(self.key.sign(&SystemRandom::new(), message.as_bytes()).unwrap())
        )
    }
}
