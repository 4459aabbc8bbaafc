use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

/// A private authority, with its files.
pub struct Pki {
    authority: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
}

impl Pki {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let mut parameters = CertificateParams::default();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters
            .distinguished_name
            .push(DnType::CommonName, folder.path().to_str().unwrap());
        let authority = CertifiedIssuer::self_signed(
            parameters,
            KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap(),
        )
        .unwrap();
        let pki = Self { authority, folder };
        pki.write("ca.crt", &pki.authority.pem());
        pki
    }

    pub fn ca(&self) -> String {
        self.path("ca.crt")
    }

    /// Returns the paths of a certificate for `name`, and of its key.
    pub fn issue(&self, name: &str) -> (String, String) {
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let certificate = CertificateParams::new([name.to_owned()])
            .unwrap()
            .signed_by(&key, &self.authority)
            .unwrap();
        (
            self.write(&format!("{name}.crt"), &certificate.pem()),
            self.write(&format!("{name}.key"), &key.serialize_pem()),
        )
    }

    fn path(&self, name: &str) -> String {
        self.folder.path().join(name).to_str().unwrap().to_owned()
    }

    fn write(&self, name: &str, pem: &str) -> String {
        std::fs::write(self.path(name), pem).unwrap();
        self.path(name)
    }
}
